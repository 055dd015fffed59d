# No GPUs except through Tranche. It needs Kubernetes 1.30.
# To try it first, change both validationActions to [Warn, Audit].
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tranche-gpu-pods
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/ephemeralcontainers]}
  variables:
    - name: containers
      expression: object.spec.containers + object.spec.?initContainers.orValue([])
    # Only what Tranche schedules. It would turn away a pod with a slice, a share or a resource claim.
    - name: wholeGpus
      expression: >-
        ['nvidia.com/gpu', 'amd.com/gpu', 'amd.com/spx_nps1', 'amd.com/spx_nps2', 'amd.com/spx_nps4', 'amd.com/spx_nps8',
         'gpu.intel.com/i915', 'gpu.intel.com/xe', 'habana.ai/gaudi']
    - name: takesGpus
      expression: >-
        request.operation == 'CREATE' && variables.containers.exists(c,
          has(c.resources) && has(c.resources.limits) && c.resources.limits.exists(name,
            name in variables.wholeGpus && string(dyn(c.resources.limits[name])) != '0'))
  validations:
    - expression: "!variables.takesGpus || object.spec.schedulerName == 'tranche'"
      message: "A pod that takes GPUs needs `schedulerName: tranche`."
    - expression: "!variables.takesGpus || object.spec.?nodeName.orValue('') == ''"
      message: A pod that takes GPUs cannot set nodeName. Use a nodeSelector.
    # An empty value means void. The MPI operator gives it to a launcher.
    - expression: >-
        request.operation == 'CREATE'
        ? variables.containers.all(c, c.?env.orValue([]).all(e,
            e.name != 'NVIDIA_VISIBLE_DEVICES' || (!has(e.valueFrom) && e.?value.orValue('') in ['', 'none', 'void'])))
        : object.spec.?ephemeralContainers.orValue([]).all(c, c.?env.orValue([]).all(e,
            e.name != 'NVIDIA_VISIBLE_DEVICES' || (!has(e.valueFrom) && e.?value.orValue('') in ['', 'none', 'void'])))
      message: Ask for GPUs as a resource, not through NVIDIA_VISIBLE_DEVICES.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tranche-gpu-pods
spec:
  policyName: tranche-gpu-pods
  validationActions: [Deny]
  matchResources:
    # By name, because whoever owns a namespace may be able to label it.
    namespaceSelector:
      matchExpressions:
        - key: kubernetes.io/metadata.name
          operator: NotIn
          # Where NVIDIA's own pods run, which need every device. Remove those that you do not have.
          values: [kube-system, gpu-operator, nvidia-gpu-operator, nvidia-device-plugin]
---
# A binding does not show its pod, so this goes by who asks. Add any other scheduler that the cluster has.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: tranche-bindings
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding, bindings]}
  validations:
    - expression: >-
        request.userInfo.username in
        ['system:serviceaccount:tranche:launcher', 'system:serviceaccount:tranche:stand-in', 'system:kube-scheduler']
      message: Only a scheduler may bind a pod to a node.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: tranche-bindings
spec:
  policyName: tranche-bindings
  validationActions: [Deny]
