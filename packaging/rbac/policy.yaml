# Stops a node from taking or freeing what another node holds. docs/security.md has the limits.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnic-nodes
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [podnic.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources:
          [nicclaims, nicclaims/status, nicnodes, nicnodes/status, allocations, cloudnics, holdlogs]
  matchConditions:
    - name: from-a-node
      expression: >-
        request.userInfo.username.matches('^system:(node:.*|serviceaccount:[^:]+:podnic-daemon)$')
  variables:
    - name: node
      expression: >-
        request.userInfo.username.startsWith('system:node:')
        ? request.userInfo.username.substring(12)
        : request.userInfo.?extra[?'authentication.kubernetes.io/node-name'][?0].orValue('')
    - name: resource
      expression: request.resource.resource
    - name: old
      expression: "oldObject == null ? dyn({}) : dyn(oldObject)"
    - name: new
      expression: "object == null ? dyn({}) : dyn(object)"
    - name: oldStatus
      expression: variables.old.?status.orValue({})
    - name: newStatus
      expression: variables.new.?status.orValue({})
    - name: oldHolder
      expression: string(variables.oldStatus.?holder.?node.orValue(variables.node))
    - name: newHolder
      expression: string(variables.newStatus.?holder.?node.orValue(variables.node))
    - name: oldStandby
      expression: string(variables.oldStatus.?standby.?holder.?node.orValue(variables.node))
    - name: isHandOver
      expression: >-
        variables.oldStatus.?standby.?announced.orValue(false) &&
        variables.newHolder == variables.oldStandby &&
        variables.newStatus.holder.?containerID == variables.oldStatus.standby.holder.?containerID
  validations:
    - expression: variables.node != ''
      message: >-
        these credentials name no node; use the daemon pod's own token, or the kubelet's kubeconfig
    - expression: >-
        variables.oldHolder == variables.node || (
          request.?subResource.orValue('') == 'status' &&
          variables.oldStatus.all(key, key in ['wantedBy', 'standby'] || key in variables.newStatus) &&
          variables.newStatus.all(key, key in ['wantedBy', 'standby'] ||
            (key in variables.oldStatus && variables.oldStatus[key] == variables.newStatus[key])))
      messageExpression: >-
        'the claim is held by node ' + variables.oldHolder + ', so node ' + variables.node +
        ' may only set status.wantedBy; if the holder is dead, use podnic release --force'
    - expression: variables.newHolder in [variables.node, variables.oldHolder] || variables.isHandOver
      messageExpression: >-
        'node ' + variables.node + ' may not take a hold for node ' + variables.newHolder
    - expression: >-
        variables.newStatus.?wantedBy.?node.orValue(variables.node) in
        [variables.node, string(variables.oldStatus.?wantedBy.?node.orValue(variables.node))]
      message: a node may set status.wantedBy only for its own pods
    - expression: >-
        variables.newStatus.?standby == variables.oldStatus.?standby || (
          has(variables.newStatus.standby)
          ? variables.oldStandby == variables.node &&
            variables.newStatus.standby.holder.node == variables.node &&
            variables.oldStatus.?holder.?nic.?forGuest.orValue(false)
          : variables.node in [variables.oldStandby, variables.oldHolder])
      message: >-
        a node may set status.standby only for its own pods, beside a virtual machine that has no other
    - expression: >-
        !has(variables.newStatus.move) ||
        variables.newStatus.?move == variables.oldStatus.?move
      message: a node may not set status.move; use podnic move
    - expression: variables.resource != 'nicnodes' || request.name == variables.node
      messageExpression: >-
        'node ' + variables.node + ' may not write the NICNode of ' + request.name
    - expression: >-
        variables.newStatus.?term.orValue(0) == variables.oldStatus.?term.orValue(0) &&
        has(variables.newStatus.lapse) == has(variables.oldStatus.lapse)
      message: only the controller changes a heartbeat term
    - expression: >-
        variables.resource != 'cloudnics' || variables.new.?spec.?node.orValue('') in
        ['', variables.node, string(variables.old.?spec.?node.orValue(''))]
      message: a node may ask for a cloud NIC only for itself
    - expression: >-
        variables.resource != 'holdlogs' || (
          variables.new.?spec.?node.orValue('') == variables.node &&
          variables.old.?spec.?node.orValue(variables.node) == variables.node &&
          variables.new.?spec.?holds.orValue([]).all(hold, hold.node == variables.node))
      message: a node may write the history of its own holds only
    # With a made-up owner, the garbage collector would delete the object for the node.
    - expression: >-
        object == null ||
        variables.new.?metadata.?ownerReferences == variables.old.?metadata.?ownerReferences
      message: a node may not change ownerReferences
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podnic-nodes
spec:
  policyName: podnic-nodes
  validationActions: [Deny]
---
# Stops a tenant from making a held claim vanish, which would free an address that is in use.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnic-held-claims
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [podnic.io]
        apiVersions: ["*"]
        operations: [UPDATE, DELETE]
        resources: [nicclaims]
  matchConditions:
    - name: held
      expression: oldObject.?status.?holder.hasValue()
  validations:
    - expression: >-
        'podnic.io/in-use' in (object == null ? oldObject : object).metadata.?finalizers.orValue([]) ||
        authorizer.requestResource.subresource('status').check('update').allowed()
      message: >-
        a pod holds this claim, so it keeps the finalizer podnic.io/in-use; delete the pod first
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podnic-held-claims
spec:
  policyName: podnic-held-claims
  validationActions: [Deny]
---
# Stops `kubectl delete` from unlocking an address. A finalizer would not do: 0.1.0 removes none
# from an Allocation. Every release of podnic names the UID of what it deletes, and kubectl does not.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnic-allocations
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - apiGroups: [podnic.io]
        apiVersions: ["*"]
        operations: [DELETE]
        resources: [allocations]
  validations:
    - expression: >-
        dyn(request).?options.?preconditions.?uid.hasValue() ||
        dyn(request).?options.?gracePeriodSeconds.orValue(1) == 0
      messageExpression: >-
        'this is the lock on ' + oldObject.spec.address + ', which could be given out twice; ' +
        'delete its claim, or use `podnic delete allocation`, which checks that nothing has it'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podnic-allocations
spec:
  policyName: podnic-allocations
  validationActions: [Deny]
---
# Deleting a CRD deletes its objects past every policy, so it is refused while any Allocation exists.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: podnic-crds
spec:
  failurePolicy: Ignore # Or the other CRDs could not be deleted after that of Allocations.
  paramKind: {apiVersion: podnic.io/v1alpha1, kind: Allocation}
  matchConstraints:
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: ["*"]
        operations: [DELETE]
        resources: [customresourcedefinitions]
  matchConditions:
    - name: podnics
      expression: oldObject.spec.group == 'podnic.io'
  validations:
    - expression: params == null
      messageExpression: >-
        'podnic still has addresses in use, such as ' + params.spec.address +
        '; delete its pods and claims first'
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: podnic-crds
spec:
  policyName: podnic-crds
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
  validationActions: [Deny]
