{{- if eq .Release.Namespace "default" }}
{{- fail "install gpuslot in a namespace of its own, since pods in its namespace bypass the webhook: add --namespace gpuslot --create-namespace" }}
{{- end }}
{{- $exempt := concat (list "kube-system" .Release.Namespace) .Values.webhook.exemptNamespaces | uniq }}
{{- $guard := .Values.guard | default "off" }}
{{- $enforcedByDefault := eq $guard "enforce" }}
{{- $modes := list }}
{{- range ternary (list "workflows" "all" "off") (list "enforce") $enforcedByDefault }}
{{- $modes = concat $modes (list . (title .) (upper .)) }}
{{- end }}
{{- $notExempt := dict "key" "kubernetes.io/metadata.name" "operator" "NotIn" "values" $exempt }}

{{- /* Without this, AKS adds to each namespaceSelector, and Helm 4's next upgrade fails on that conflict. */}}
{{- $annotations := dict "admissions.enforcer/disabled" "true" }}
{{- range $key, $value := .Values.webhook.annotations }}
{{- $_ := set $annotations $key (toString $value) }}
{{- end }}
{{- /* Admission reads types, as text. A PCI address is none, and would make all the settings unreadable. */}}
{{- $named := list }}
{{- range .Values.gpuResources }}
{{- $types := list }}
{{- range toStrings .types }}{{ if not (contains ":" .) }}{{ $types = append $types . }}{{ end }}{{ end }}
{{- $named = append $named (dict "name" .name "types" $types) }}
{{- end }}
{{- $settings := dict "resource" .Values.resourceName "gpuResources" $named "guard" $guard "plugin" .Values.plugin.enabled "mountRun" (eq (include "gpuslot.mountsRun" .) "true") "exemptNamespaces" $exempt }}
{{- if include "gpuslot.prefersClaims" . }}{{ $_ := set $settings "mode" "dra" }}{{ end }}
{{- $_ := set $annotations "gpuslot.io/settings" (toJson $settings) }}
{{- if .Values.webhook.certManager.enabled }}
{{- $_ := set $annotations "cert-manager.io/inject-ca-from" (printf "%s/gpuslot-webhook" .Release.Namespace) }}
{{- end }}

{{- $kinds := .Files.Get "files/kinds.yaml" | fromYaml }}

{{- /* Given kinds of files/kinds.yaml, and operations. A rule for a resource that the cluster lacks matches nothing. */}}
{{- define "gpuslot.rules" -}}
{{- $operations := last . }}
{{- range $group, $resources := (first .).resources }}
- {apiGroups: [{{ $group }}], apiVersions: ["*"], operations: [{{ $operations }}], resources: [{{ join ", " $resources }}]}
{{- end }}
{{- end }}

{{- define "gpuslot.entry" -}}
admissionReviewVersions: [v1]
{{- /* For a node in DRA mode, it makes ResourceClaimTemplates. */}}
sideEffects: {{ if include "gpuslot.hasDra" (index . 0) }}NoneOnDryRun{{ else }}None{{ end }}
# So that containers which later webhooks add are guarded too.
reinvocationPolicy: IfNeeded
# No caBundle: it is injected, and even a placeholder would show as drift.
clientConfig:
  service: {name: gpuslot-webhook, namespace: {{ (index . 0).Release.Namespace }}, path: {{ index . 1 }}}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: gpuslot
  labels: {{- include "gpuslot.labels" . | nindent 4 }}
  annotations: {{- toYaml $annotations | nindent 4 }}
webhooks:
  # Objects that would be rejected, hang or run without their GPU if the webhook were skipped.
  - name: translate.gpuslot.io
    {{- include "gpuslot.entry" (list . "/mutate") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    namespaceSelector:
      matchExpressions: [{{ toJson $notExempt }}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [jobs]}
    matchConditions:
      - name: needs-translating
        expression: |- {{- include "gpuslot.needsTranslating" (dict "root" . "places" (list "/spec/template")) | nindent 10 }}
  # The policy and the guard, which objects do without while the webhook is down. It has no condition, because only an
  # entry that was called once is called again, and a later webhook may make any object one that needs translating.
  - name: policy.gpuslot.io
    {{- include "gpuslot.entry" (list . "/mutate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    namespaceSelector:
      matchExpressions: [{{ toJson $notExempt }}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
      {{- include "gpuslot.rules" (list $kinds.custom "CREATE") | trim | nindent 6 }}
  # Namespaces whose guard mode is enforce. By default there are none.
  - name: enforce.gpuslot.io
    {{- include "gpuslot.entry" (list . "/enforce") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    namespaceSelector:
      matchExpressions:
        - {{ toJson $notExempt }}
        - {key: gpuslot.io/guard, operator: {{ ternary "NotIn" "In" $enforcedByDefault }}, values: {{ toJson $modes }}}
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
    matchConditions:
      # The guard leaves these alone, and the pod network that the webhook needs is often one of them.
      - name: not-a-daemon-sets-pod
        expression: |- {{- printf "!(%s)" (include "gpuslot.isDaemonSetsPod" .) | nindent 10 }}
  # As the first entry, for the kinds that a CRD defines. It stands apart so that no pod pays for its longer condition.
  - name: workloads.gpuslot.io
    {{- include "gpuslot.entry" (list . "/mutate") | nindent 4 }}
    failurePolicy: Fail
    timeoutSeconds: 10
    namespaceSelector:
      matchExpressions: [{{ toJson $notExempt }}]
    rules:
      {{- include "gpuslot.rules" (list $kinds.custom "CREATE, UPDATE") | trim | nindent 6 }}
    matchConditions:
      - name: needs-translating
        expression: |- {{- include "gpuslot.needsTranslating" (dict "root" . "places" $kinds.custom.places) | nindent 10 }}
  # What only helps `kubectl apply`: warnings for the kinds that are left as written, and a bare pod's own lists.
  - name: apply.gpuslot.io
    {{- include "gpuslot.entry" (list . "/mutate") | nindent 4 }}
    failurePolicy: Ignore
    timeoutSeconds: 3
    namespaceSelector:
      matchExpressions: [{{ toJson $notExempt }}]
    rules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
      {{- include "gpuslot.rules" (list $kinds.checked "CREATE, UPDATE") | trim | nindent 6 }}
    matchConditions:
      - name: concerns-gpus
        expression: |-
          request.kind.kind == 'Pod' ? (
            {{- include "gpuslot.changesTranslatedPod" . | nindent 12 }}
          ) : (
            {{- include "gpuslot.mentionsGpus" $kinds.checked.places | nindent 12 }}
          )
