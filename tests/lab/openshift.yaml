# Stands in for OpenShift's security context constraints, for gpuslot's own pods. A pod may go beyond restricted-v2
# only if its service account may use a wider constraint. The real thing also gives a user to a pod that names none.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: lab-openshift
spec:
  matchConstraints:
    objectSelector:
      matchLabels: {app.kubernetes.io/name: gpuslot}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  variables:
    - name: constraints
      expression: >-
        authorizer.serviceAccount(request.namespace, object.spec.serviceAccountName)
        .group('security.openshift.io').resource('securitycontextconstraints').namespace(request.namespace)
    - name: mayBePrivileged
      expression: variables.constraints.name('privileged').check('use').allowed()
    - name: mayChooseUser
      expression: variables.constraints.name('nonroot-v2').check('use').allowed()
    - name: isConfined
      expression: >-
        !object.spec.?hostPID.orValue(false)
        && !object.spec.?volumes.orValue([]).exists(volume, has(volume.hostPath))
        && object.spec.containers.all(container,
          !container.?securityContext.?privileged.orValue(false)
          && !container.?securityContext.?allowPrivilegeEscalation.orValue(false)
          && container.?securityContext.?capabilities.?add.orValue([]).size() == 0)
    - name: user
      expression: object.spec.?securityContext.?runAsUser.orValue(1000650000)
  validations:
    - message: only the constraint privileged allows this pod
      expression: variables.isConfined || variables.mayBePrivileged
    - message: "runAsUser must be in the ranges: [1000650000, 1000659999]"
      expression: >-
        (variables.user >= 1000650000 && variables.user <= 1000659999)
        || (variables.user != 0 && variables.mayChooseUser)
        || variables.mayBePrivileged
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: lab-openshift
spec:
  policyName: lab-openshift
  validationActions: [Deny]
