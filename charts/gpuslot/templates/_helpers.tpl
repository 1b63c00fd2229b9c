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

{{/* CEL: whether the object cannot do without the webhook. */}}
{{- define "gpuslot.needsTranslating" -}}
{{- $served := list .Values.resourceName }}
{{- range .Values.gpuResources }}{{ $served = append $served .name }}{{ end }}
{{- $ignored := .Values.policy.ignoreResources | default list }}
{{- $real := concat $served $ignored (list "amd.com/gpu" "intel.com/gpu") -}}
request.operation == 'UPDATE' ? (
  request.kind.kind == 'Job'
  && 'gpuslot.io/resolved' in oldObject.spec.template.?metadata.?annotations.orValue({})
  && object.spec.template != oldObject.spec.template
) : (
  !(request.userInfo.username in ['system:serviceaccount:kube-system:job-controller', 'system:kube-controller-manager']
    && object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == 'Job'))
  && [object, object.spec.?template.orValue({})].exists(pod,
    pod.?metadata.?annotations.orValue({}).exists(key,
      key == 'gpuslot.io/accelerator' || key.startsWith('accelerator.gpuslot.io/'))
    || [pod.?spec.?containers.orValue([]), pod.?spec.?initContainers.orValue([])].exists(containers, containers.exists(container,
      [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts, amounts.exists(name,
        !name.contains('/') ? !(name in ['cpu', 'memory', 'ephemeral-storage'] || name.startsWith('hugepages-'))
        : (name.endsWith('/gpu') && !(name in {{ toJson $real }}))
          || ((name in {{ toJson $served }} || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared')
            && (amounts[name] == '0' || amounts[name] != container.resources.?limits[?name].orValue('')))
      ))
    ))
  )
)
{{- end }}
