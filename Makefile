NESTED := crsync internal/test/e2e examples/controller-runtime

# The client-go releases that "make test-versions" tries, besides go.mod's own.
VERSIONS ?= v0.35.12 v0.36.6 v0.37.2 v0.38.0
# The controller-runtime releases on which it tries crsync, besides that go.mod's own.
CR_VERSIONS ?= v0.23.3 v0.24.1 v0.25.3

.PHONY: help test quick race lint e2e faults-long bench fuzz test-versions test-newest test-install generate check-generated api check-api pin check-pin tidy

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' Makefile

test: ## Run the unit tests, which need only Go
	go test ./...
	cd crsync && go test ./...

quick: test ## Run the checks that need only Go, before each commit
	@unformatted=$$(gofmt -l .) && [ -z "$$unformatted" ] || { echo "gofmt would change: $$unformatted"; exit 1; }
	go vet ./...
	cd crsync && go vet ./...

race: ## Run them under the race detector
	go test -race ./...
	cd crsync && go test -race ./...

lint: ## Run go vet and golangci-lint on every module
	lint=$$(.ci/tool golangci-lint) && for dir in . $(NESTED); do \
		(cd $$dir && go vet -tags bench ./... && $$lint run --build-tags bench ./...) || exit; done

e2e: ## Test on a real API server, with the short form of the fault test
	cd internal/test/e2e && go test -count=1 -p 1 -timeout 30m ./...
	$(MAKE) -C examples/controller-runtime test

SEED ?= 2
faults-long: ## Run the fault test with ten more rounds of three faults at once; SEED=n
	cd internal/test/e2e && go test -count=1 -timeout 90m -v ./faults -rounds 10 -seed $(SEED)

ONLY ?= .
bench: ## Measure beside the peers and redraw the charts in docs/; ONLY=regexp
	cd internal/test/e2e && go test -count=1 -timeout 60m -tags bench -run '$(ONLY)' -v ./bench -charts $(CURDIR)/docs

FUZZTIME ?= 1m
fuzz: ## Run each fuzz target for FUZZTIME
	grep -rHo --include='*_test.go' '^func Fuzz[A-Za-z]*' schemadefaults | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) ./$$(dirname $$file) || exit; done

test-versions: ## Run the unit tests on newer releases; VERSIONS=... CR_VERSIONS=...
	.ci/test-version $(VERSIONS) $(addprefix controller-runtime@,$(CR_VERSIONS))

test-newest: ## Run them on the newest of each
	$(MAKE) test-versions VERSIONS=$(lastword $(VERSIONS)) CR_VERSIONS=$(lastword $(CR_VERSIONS))

test-install: ## Check go install and go get from a git URL
	.ci/test-install

generate: ## Regenerate the committed code and manifests
	go generate ./...
	$(MAKE) -C examples/controller-runtime generate manifests

check-generated: ## Fail if generate or tidy would change a file
	.ci/unchanged $(MAKE) generate tidy

api: ## Record compatible additions to the exported API
	.ci/api update

check-api: ## Fail if the exported API differs from the record
	.ci/api check

COMMIT ?= main
pin: ## Make crsync require the root module at COMMIT, which must be on main
	.ci/pin set $(COMMIT)

check-pin: ## Fail if the commit that crsync requires lacks a change to the root's source
	.ci/pin check

tidy: ## Tidy every go.mod
	for dir in . $(NESTED); do (cd $$dir && go mod tidy) || exit; done
