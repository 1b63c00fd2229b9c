{{/*
CEL for the webhook's match conditions. Those have no variables, so each part is a template.
A part's comment names the variable that it expects. `a.?b.orValue(c)` is a.b, or c where that is absent.
*/}}

{{/*
Whether the object would be rejected, hang or run without its GPU if the webhook were skipped.
It takes the chart as .root, and as .places the paths of the object's templates.
*/}}
{{- define "gpuslot.needsTranslating" -}}
[[object] + {{ include "gpuslot.templates" (list "object" .places) }}].exists(pods,
  request.operation == 'UPDATE' ? (
    {{- include "gpuslot.changesRequest" . | nindent 4 }}
  ) : (
    !(
      {{- include "gpuslot.isJobsPod" . | nindent 6 }}
    )
    && pods.exists(pod,
      {{- include "gpuslot.isUntranslated" .root | nindent 6 }}
    )
  )
)
{{- end }}

{{/*
Of `pod`. A child whose owner was translated needs nothing more. A new Job's pods are trusted if its template says that
it was translated, so nobody else may say that.
*/}}
{{- define "gpuslot.isUntranslated" -}}
!(has(object.metadata.ownerReferences) && 'gpuslot.io/placement' in pod.?metadata.?annotations.orValue({}))
&& (
  {{- include "gpuslot.hasRequestAnnotation" . | nindent 2 }}
  || (request.kind.kind == 'Job' && {{ include "gpuslot.wasTranslated" . }})
  || {{ include "gpuslot.hasResourceToRepair" . | indent 2 | trim }}
)
{{- end }}

{{/* Of `pods`, in which only the object itself has an apiVersion. A manifest that is applied again must get back what the webhook once added, or be translated afresh. */}}
{{- define "gpuslot.changesRequest" -}}
[{{ include "gpuslot.templates" (list "oldObject" .places) }}].exists(stored,
  (
    ([oldObject] + stored).exists(pod, {{ include "gpuslot.wasTranslated" . }})
    || pods.exists(pod,
      {{- include "gpuslot.hasRequestAnnotation" . | nindent 6 }}
      || {{ include "gpuslot.hasResourceToRepair" .root | indent 6 | trim }}
    )
  ) && (
    size(pods) != size(stored) + 1
    || pods.exists(pod, !has(pod.apiVersion) && !(pod in stored))
    || object.metadata.?annotations[?'gpuslot.io/accelerator'] != oldObject.metadata.?annotations[?'gpuslot.io/accelerator']
  )
)
{{- end }}

{{/* Of `pod`. */}}
{{- define "gpuslot.wasTranslated" -}}
'gpuslot.io/resolved' in pod.?metadata.?annotations.orValue({})
{{- end }}

{{/* Given a variable and some paths of files/kinds.yaml: the list of what it has at those. */}}
{{- define "gpuslot.templates" -}}
{{- $object := first . }}
{{- $lists := list }}
{{- range last . }}
{{- $path := replace "/" ".?" . }}
{{- if contains "{*}" . }}
{{- $parts := splitList ".?{*}" $path }}
{{- $map := print $object (first $parts) ".orValue({})" }}
{{- $lists = append $lists (printf "%s.map(key, %s[key]%s.orValue({}))" $map $map (last $parts)) }}
{{- else if contains "*" . }}
{{- $parts := splitList ".?*" $path }}
{{- $lists = append $lists (printf "%s%s.orValue([]).map(item, item%s.orValue({}))" $object (first $parts) (last $parts)) }}
{{- else }}
{{- $lists = append $lists (printf "[%s%s.orValue({})]" $object $path) }}
{{- end }}
{{- end }}
{{- join "\n  + " $lists }}
{{- end }}

{{/* Given the paths of an object's templates: whether it says anything of GPUs, rightly or wrongly. */}}
{{- define "gpuslot.mentionsGpus" -}}
([object] + {{ include "gpuslot.templates" (list "object" .) }}).exists(pod,
  [pod.?metadata.?annotations.orValue({}), pod.?metadata.?labels.orValue({})].exists(map,
    map.exists(key, key.lowerAscii().contains('gpuslot.io'))
  )
  || (pod.?spec.?containers.orValue([]) + pod.?spec.?initContainers.orValue([])).exists(container,
    [container.?resources.?requests.orValue({}), container.?resources.?limits.orValue({})].exists(amounts,
      amounts.exists(name, name.contains('/'))
    )
  )
)
{{- end }}

{{/* Whether an update of a pod that no controller owns may have taken away what the webhook added to its lists. */}}
{{- define "gpuslot.changesTranslatedPod" -}}
'gpuslot.io/placement' in oldObject.metadata.?annotations.orValue({})
&& !has(oldObject.metadata.ownerReferences)
&& object.spec != oldObject.spec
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

{{/* Of `pod`, which is an object or one of its templates. */}}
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
        {{- if include "gpuslot.prefersClaims" . }}
        || (amounts[name] != '0' && ({{ include "gpuslot.needsClaim" . }}))
        {{- end }}
        || ({{ include "gpuslot.isShareName" . }}
          && (!(amounts[name] in ['0', '1']) || {{ include "gpuslot.hasAmountToRepair" . }}
            || (amounts[name] == '1' && {{ include "gpuslot.hasSeveralGpuNames" . }})))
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

{{/* Of `name`. A container holds one share, so only the webhook may judge any other count. */}}
{{- define "gpuslot.isShareName" -}}
name.matches('^gpuslot[.]io/share-[1-9][0-9]*gb$')
{{- end }}

{{/* Of `name`, under `mode: dra`. No such node lists it, so its pod would hang, or with a nodeName run with no GPU. */}}
{{- define "gpuslot.needsClaim" -}}
{{ include "gpuslot.isServedName" . }} || name.startsWith('gpuslot.io/')
{{- end }}

{{/* Of `amounts`. */}}
{{- define "gpuslot.hasSeveralGpuNames" -}}
amounts.filter(name, amounts[name] != '0' && ({{ include "gpuslot.isShareName" . }} || {{ include "gpuslot.isServedName" . }})).size() > 1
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
