{{/*
CEL for the webhook's match conditions. Those have no variables, so each part is a template.
A part's comment names the variable that it expects. `a.?b.orValue(c)` is a.b, or c where that is absent.
*/}}

{{/* Whether the object would be rejected, hang or run without its GPU if the webhook were skipped. */}}
{{- define "gpuslot.needsTranslating" -}}
request.operation == 'UPDATE' ? (
  {{- include "gpuslot.changesTranslatedJob" . | nindent 2 }}
) : (
  !(
    {{- include "gpuslot.isJobsPod" . | nindent 4 }}
  )
  && [object, object.spec.?template.orValue({})].exists(pod,
    {{- include "gpuslot.hasRequestAnnotation" . | nindent 4 }}
    || {{ include "gpuslot.hasResourceToRepair" . | indent 4 | trim }}
  )
)
{{- end }}

{{/* A template cannot change, so a manifest that is applied again must get back what the webhook once added. */}}
{{- define "gpuslot.changesTranslatedJob" -}}
request.kind.kind == 'Job'
&& 'gpuslot.io/resolved' in oldObject.spec.template.?metadata.?annotations.orValue({})
&& object.spec.template != oldObject.spec.template
{{- end }}

{{/* Such a pod was translated in its Job's template. */}}
{{- define "gpuslot.isJobsPod" -}}
{{ include "gpuslot.isMadeBy" (dict "kind" "Job" "account" "job-controller") }}
{{- end }}

{{- define "gpuslot.isDaemonSetsPod" -}}
{{ include "gpuslot.isMadeBy" (dict "kind" "DaemonSet" "account" "daemon-set-controller") }}
{{- end }}

{{/* Whether the controller of .kind, which has .account, made the pod. Anyone can write an owner reference, so the sender counts too. */}}
{{- define "gpuslot.isMadeBy" -}}
request.userInfo.username in ['system:serviceaccount:kube-system:{{ .account }}', 'system:kube-controller-manager']
&& object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == '{{ .kind }}')
{{- end }}

{{/* Of `pod`, which is a Pod, a Job or a Job's template. */}}
{{- define "gpuslot.hasRequestAnnotation" -}}
pod.?metadata.?annotations.orValue({}).exists(key,
  key == 'gpuslot.io/accelerator' || key.startsWith('accelerator.gpuslot.io/')
)
{{- end }}

{{/* Of `pod`. It looks at each `name` in the `amounts` of each `container`: its requests, and its limits. */}}
{{- define "gpuslot.hasResourceToRepair" -}}
[pod.?spec.?containers.orValue([]), pod.?spec.?initContainers.orValue([])].exists(containers,
  containers.exists(container,
    [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts,
      amounts.exists(name,
        ({{ include "gpuslot.isBareName" . }})
        || (amounts[name] != '0' && {{ include "gpuslot.isTypeAsName" . | indent 10 | trim }})
        || (({{ include "gpuslot.isServedName" . }})
          && ({{ include "gpuslot.hasAmountToRepair" . }}))
      )
    )
  )
)
{{- end }}

{{/* Of `name`, as in NVIDIA_TESLA_T4. The API server rejects any such name but its own. */}}
{{- define "gpuslot.isBareName" -}}
!name.contains('/') && !(name in ['cpu', 'memory', 'ephemeral-storage']) && !name.startsWith('hugepages-')
{{- end }}

{{/*
Of `name`, as in h100.com/gpu and nvidia.com/h100. Other plugins have names under nvidia.com/ too: network devices, and
KubeVirt's cards in upper case. So only the site's own types count there, and what can only be a model, in lower case.
tests/fixtures/resource-names.yaml holds this and the webhook to one list of names.
*/}}
{{- define "gpuslot.isTypeAsName" -}}
{{- $served := include "gpuslot.servedNames" . | fromJsonArray }}
{{- $ignored := .Values.policy.ignoreResources | default list }}
{{- $otherVendors := list "amd.com/gpu" "intel.com/gpu" "gpu.intel.com/gpu" "mthreads.com/gpu" "metax-tech.com/gpu" "iluvatar.ai/gpu" }}
{{- $model := "(tesla-)?(a2|[lpt]4|([abhklmpv]|g[bh]|rtx-?a?)[1-9][0-9]{1,3}[gs]?)(-[0-9]+gb)?" }}
{{- $migProfile := "[0-9]g[.][0-9]+gb" -}}
!(name in {{ concat $served $ignored $otherVendors | toJson }})
&& (name.lowerAscii().endsWith('/gpu')
  || name.lowerAscii() == 'nvidia.com/gpus'
  || name in {{ include "gpuslot.siteTypesAsNames" . }}
  || name.matches('^nvidia[.]com/({{ $model }}|{{ $migProfile }})$'))
{{- end }}

{{/* Of `name`. */}}
{{- define "gpuslot.isServedName" -}}
name in {{ include "gpuslot.servedNames" . }} || name.startsWith('nvidia.com/mig-') || name == 'nvidia.com/gpu.shared'
{{- end }}

{{/* Of `name`, `amounts` and `container`: a request that is not the limit. */}}
{{- define "gpuslot.hasAmountToRepair" -}}
amounts[name] != container.resources.?limits[?name].orValue('')
{{- end }}

{{/* The resource names that the values give to GPUs, as a JSON list. */}}
{{- define "gpuslot.servedNames" -}}
{{- $names := list .Values.resourceName }}
{{- range .Values.gpuResources }}{{ $names = append $names .name }}{{ end }}
{{- range $type := .Values.policy.types }}
{{- if and $type $type.resource }}{{ $names = append $names $type.resource }}{{ end }}
{{- end }}
{{- toJson $names }}
{{- end }}

{{/* nvidia.com/TYPE for each type that the policy declares, as a JSON list. */}}
{{- define "gpuslot.siteTypesAsNames" -}}
{{- $names := list }}
{{- range $name, $_ := .Values.policy.types }}{{ $names = append $names (printf "nvidia.com/%s" (lower $name)) }}{{ end }}
{{- toJson $names }}
{{- end }}
