{{- /* A template and not in crds/, so that `helm upgrade` keeps it current. */ -}}
{{- if .Values.plugin.enabled }}
{{ .Files.Get "files/crd.yaml" }}
{{- end }}
