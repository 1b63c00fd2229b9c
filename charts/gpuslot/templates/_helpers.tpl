{{/* Objects have fixed names: a cluster has one gpuslot, and the command line finds it by them. */}}

{{- define "gpuslot.labels" -}}
app.kubernetes.io/name: gpuslot
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
{{- end }}

{{/* Takes the component's name. */}}
{{- define "gpuslot.selector" -}}
app.kubernetes.io/name: gpuslot
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes the root and a name. */}}
{{- define "gpuslot.metadata" -}}
name: {{ index . 1 }}
namespace: {{ (index . 0).Release.Namespace }}
labels: {{- include "gpuslot.labels" (index . 0) | nindent 2 }}
{{- end }}

{{- define "gpuslot.image" -}}
image: {{ printf "%s:%v" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{- define "gpuslot.probes" -}}
readinessProbe:
  httpGet: {path: /readyz, port: metrics}
  periodSeconds: 5
  timeoutSeconds: 3
livenessProbe:
  httpGet: {path: /healthz, port: metrics}
  periodSeconds: 30
  timeoutSeconds: 5
{{- end }}

{{/* The Secret that something other than the webhook keeps, if there is one. */}}
{{- define "gpuslot.externalSecret" -}}
{{- if .Values.webhook.certManager.enabled }}gpuslot-webhook-certificate{{ else }}{{ .Values.webhook.existingSecret }}{{ end }}
{{- end }}

{{- define "gpuslot.configMap" -}}
{{- if and .Values.config.name .Values.config.map }}{{ fail "set config.name or config.map, not both" }}{{ end }}
{{- if .Values.config.map }}gpuslot-plugin-config{{ else }}{{ .Values.config.name }}{{ end }}
{{- end }}

{{/*
The value `affinity` as JSON, narrowed to leave out virtual nodes. Those run no DaemonSet, and the plugin tolerates
their taints, so its pod there would be Pending for ever and stall each rollout.
*/}}
{{- define "gpuslot.pluginAffinity" -}}
{{- $realNodes := list
  (dict "key" "eks.amazonaws.com/compute-type" "operator" "NotIn" "values" (list "fargate"))
  (dict "key" "type" "operator" "NotIn" "values" (list "virtual-kubelet"))
  (dict "key" "liqo.io/type" "operator" "NotIn" "values" (list "virtual-node"))
}}
{{- $affinity := .Values.affinity | default dict | deepCopy }}
{{- $onNodes := $affinity.nodeAffinity | default dict }}
{{- $terms := ($onNodes.requiredDuringSchedulingIgnoredDuringExecution).nodeSelectorTerms }}
{{- range $term := $terms }}
{{- /* An empty term selects no node, and must not come to select all. */}}
{{- if or $term.matchExpressions $term.matchFields }}
{{- $_ := set $term "matchExpressions" (concat ($term.matchExpressions | default list) $realNodes) }}
{{- end }}
{{- end }}
{{- $terms = $terms | default (list (dict "matchExpressions" $realNodes)) }}
{{- $_ := set $onNodes "requiredDuringSchedulingIgnoredDuringExecution" (dict "nodeSelectorTerms" $terms) }}
{{- set $affinity "nodeAffinity" $onNodes | toJson }}
{{- end }}

{{/* true or false. Values that are reused from an earlier release lack it. */}}
{{- define "gpuslot.mountsRun" -}}
{{ ne (toString .Values.plugin.mountRun) "false" }}
{{- end }}

{{/* Not empty if a node may be put in DRA mode. A label can do that, so it goes by the cluster and not by `mode`. */}}
{{- define "gpuslot.hasDra" -}}
{{- $isNewEnough := semverCompare ">=1.34.0-0" .Capabilities.KubeVersion.Version }}
{{- if and (include "gpuslot.prefersClaims" .) (not $isNewEnough) }}
{{- fail (printf "mode: dra needs Kubernetes 1.34 or later, and this is %s; leave mode out, or give helm template --kube-version" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- /* Only a real cluster tells of kinds, so `helm template` does not send DeviceClasses to an older one. */}}
{{- $isServed := .Capabilities.APIVersions.Has "resource.k8s.io/v1/DeviceClass" }}
{{- if or (include "gpuslot.prefersClaims" .) (and .Values.plugin.enabled $isServed) }}true{{ end }}
{{- end }}

{{/* Not empty under `mode: dra`. */}}
{{- define "gpuslot.prefersClaims" -}}
{{- if and .Values.plugin.enabled (eq (toString .Values.mode) "dra") }}true{{ end }}
{{- end }}
