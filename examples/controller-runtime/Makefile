# In a project of your own, these are programs that you have installed.
CONTROLLER_GEN ?= $$(../../.ci/tool controller-gen)
SCHEMADEFAULTS ?= go run github.com/ctrlsync/ctrlsync/schemadefaults/cmd/schemadefaults

# The last release. In a project of your own it is a tag, such as v1.4.0.
RELEASE ?= f5e30f30b927e8406c18fb8f57f948d8a3080d78

# This repository's checks also run in a shallow clone. Leave this out of your own
# Makefile, and fetch the tag instead.
ifeq ($(shell git cat-file -e $(RELEASE) 2>/dev/null || git rev-parse --is-shallow-repository),true)
$(warning this shallow clone lacks $(RELEASE), so the CRD is not checked against the release; run 'git fetch --unshallow')
RELEASE := HEAD
endif

.PHONY: generate manifests check-upgrade test

generate:
	$(CONTROLLER_GEN) object paths=./api/...

manifests:
	$(CONTROLLER_GEN) rbac:roleName=manager-role crd:maxDescLen=0,generateEmbeddedObjectMeta=true paths=./... output:crd:artifacts:config=config/crd/bases
	$(SCHEMADEFAULTS) -w -baseline git:$(RELEASE) config/crd/bases

# This fails if a default would change a stored App. To accept one, add -allow PATH.
check-upgrade:
	$(SCHEMADEFAULTS) -compare -baseline git:$(RELEASE) config/crd/bases

test: check-upgrade
	go test -count=1 ./...
