# In a project of your own, these are programs that you have installed.
CONTROLLER_GEN ?= $$(../../.ci/tool controller-gen)
SCHEMADEFAULTS ?= go run github.com/ctrlsync/ctrlsync/schemadefaults/cmd/schemadefaults

.PHONY: generate manifests test

generate:
	$(CONTROLLER_GEN) object paths=./api/...

# Once a CRD has been released, add -baseline with the released file.
manifests:
	$(CONTROLLER_GEN) rbac:roleName=manager-role crd:maxDescLen=0,generateEmbeddedObjectMeta=true paths=./... output:crd:artifacts:config=config/crd/bases
	$(SCHEMADEFAULTS) -w config/crd/bases

test:
	KUBEBUILDER_ASSETS=$$(../../.ci/tool envtest) go test -count=1 ./...
