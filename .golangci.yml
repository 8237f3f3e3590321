version: "2"

linters:
  default: standard
  enable:
    - depguard
    - errorlint
    - exhaustive
    - misspell
    - nolintlint
    - testifylint
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        # Users take one package at a time, so none may pull in another.
        run-time-packages:
          list-mode: lax
          files:
            - "${config-path}/update/**"
            - "${config-path}/queue/**"
            - "${config-path}/informer/**"
            - "${config-path}/typemeta/**"
            - "${config-path}/fakeserver/**"
            - "${config-path}/schemadefaults/templatehash/**"
            - "!$test"
          allow:
            - github.com/ctrlsync/ctrlsync/internal
            # Go itself keeps the other packages out of these.
            - github.com/ctrlsync/ctrlsync/fakeserver/internal
            - github.com/ctrlsync/ctrlsync/queue/internal
            - github.com/ctrlsync/ctrlsync/informer/internal
          deny:
            - pkg: github.com/ctrlsync/ctrlsync
              desc: the packages meet only through upstream types
            - pkg: github.com/ctrlsync/ctrlsync/internal/test
              desc: it is for tests only
            - pkg: unsafe
              desc: the library uses no unsafe code
        schemadefaults:
          list-mode: lax
          files:
            - "${config-path}/schemadefaults/**"
            - "!$test"
          allow:
            - github.com/ctrlsync/ctrlsync/internal
            - github.com/ctrlsync/ctrlsync/schemadefaults
          deny:
            - pkg: github.com/ctrlsync/ctrlsync
              desc: the packages meet only through upstream types
            - pkg: unsafe
              desc: the library uses no unsafe code
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

run:
  allow-parallel-runners: true
