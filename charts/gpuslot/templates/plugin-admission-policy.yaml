{{- if .Values.plugin.enabled }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: gpuslot-plugin
  labels: {{- include "gpuslot.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [nodes, nodes/status, events]}
      - {apiGroups: [""], apiVersions: [v1], operations: [DELETE], resources: [pods]}
      - {apiGroups: [gpuslot.io], apiVersions: ["*"], operations: [CREATE, UPDATE], resources: [gpunodes, gpunodes/status]}
      - {apiGroups: [resource.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [resourceslices]}
  matchConditions:
    - name: from-the-plugin
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:gpuslot-plugin'
  variables:
    - name: node
      expression: request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: new
      expression: dyn(object)
    - name: old
      expression: dyn(oldObject)
    # The API server lets no update change a slice's node or its driver.
    - name: slice
      expression: "request.operation == 'DELETE' ? variables.old : variables.new"
    # The node that the write is about.
    - name: subject
      expression: >-
        request.kind.kind == 'Event' ? variables.new.?source.?host.orValue('')
        : request.kind.kind == 'Pod' ? variables.old.spec.?nodeName.orValue('')
        : request.kind.kind == 'ResourceSlice' ? variables.slice.spec.?nodeName.orValue('')
        : object.metadata.name
    # Of a Node: the keys that are added, changed or removed.
    {{- range list "labels" "annotations" }}
    - name: changed{{ title . }}
      expression: >-
        (object.metadata.?{{ . }}.orValue({}).map(key, key) + oldObject.metadata.?{{ . }}.orValue({}).map(key, key))
        .filter(key, object.metadata.?{{ . }}[?key] != oldObject.metadata.?{{ . }}[?key])
    {{- end }}
  validations:
    - message: a gpuslot plugin may write only about the node that it runs on
      reason: Forbidden
      expression: variables.node != '' && variables.node == variables.subject
    - message: a gpuslot plugin may delete only a pod that has a share
      reason: Forbidden
      expression: >-
        request.kind.kind != 'Pod' || (variables.old.spec.containers + variables.old.spec.?initContainers.orValue([])).exists(container,
          container.?resources.?limits.orValue({}).exists(name,
            name.startsWith('gpuslot.io/share-') && container.resources.limits[name] != '0'))
        || variables.old.metadata.?annotations[?'gpuslot.io/claim'].orValue('').contains('"class":"share"')
    - message: a gpuslot plugin may write only its own ResourceSlice
      reason: Forbidden
      expression: >-
        request.kind.kind != 'ResourceSlice' || (
          variables.slice.spec.driver == 'gpuslot.io'
          && variables.slice.spec.pool.name == variables.node
          && variables.slice.metadata.name == variables.node + '.gpuslot.io')
    - message: a gpuslot plugin may change only its own labels and annotations
      reason: Forbidden
      expression: >-
        request.kind.kind != 'Node' || (variables.changedLabels + variables.changedAnnotations).all(key,
          key.startsWith('gpuslot.io/') || key.startsWith('nvidia.com/'))
    - message: a gpuslot plugin may not change a Node's spec, owners, addresses or capacity
      reason: Forbidden
      expression: >-
        request.kind.kind != 'Node' || (
          variables.new.?spec == variables.old.?spec
          && variables.new.metadata.?ownerReferences == variables.old.metadata.?ownerReferences
          && variables.new.?status.?addresses == variables.old.?status.?addresses
          && variables.new.?status.?capacity == variables.old.?status.?capacity)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: gpuslot-plugin
  labels: {{- include "gpuslot.labels" . | nindent 4 }}
spec:
  policyName: gpuslot-plugin
  validationActions: [Deny]
{{- end }}
