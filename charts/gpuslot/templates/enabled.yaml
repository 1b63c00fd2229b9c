{{- /* Helm does not render a dependency whose condition is false, so here the value has had no effect. */ -}}
{{- if and (kindIs "bool" .Values.enabled) (not .Values.enabled) }}
{{- fail "enabled is false, which only a parent chart can honour: give its dependency `condition: gpuslot.enabled`" }}
{{- end }}
