# In a project of your own, these are programs that you have installed.
CONTROLLER_GEN ?= $$(../../.ci/tool controller-gen)
SCHEMADEFAULTS ?= go run github.com/ctrlsync/ctrlsync/schemadefaults/cmd/schemadefaults

.PHONY: generate manifests check-upgrade test

generate:
	$(CONTROLLER_GEN) object paths=./api/...

# config/crd/released is a copy of config/crd/bases as of the last release.
manifests:
	$(CONTROLLER_GEN) rbac:roleName=manager-role crd:maxDescLen=0,generateEmbeddedObjectMeta=true paths=./... output:crd:artifacts:config=config/crd/bases
	$(SCHEMADEFAULTS) -w -baseline config/crd/released config/crd/bases

# This fails if a default would change a stored App. To accept one, add -allow PATH,
# as for the status that an App gets if it has none.
check-upgrade:
	$(SCHEMADEFAULTS) -compare -allow status -baseline config/crd/released config/crd/bases

test: check-upgrade
	KUBEBUILDER_ASSETS=$$(../../.ci/tool envtest) go test -count=1 ./...
