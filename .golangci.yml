version: "2"

run:
  build-tags: [acceptance, gpu]

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable: [depguard, errorlint, unconvert]
  exclusions:
    presets: [std-error-handling]
  settings:
    depguard:
      # Imports point down the table in docs/architecture.md, never up or along a row.
      # Each rule is a package, with those that may import it after the "!".
      rules:
        cli:
          files: ["**/internal/**", "!$test", "!**/internal/cli/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/cli}]
        qualify:
          files: ["**/internal/**", "!$test", "!**/internal/{qualify,cli}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/qualify}]
        bench:
          files: ["**/internal/**", "!$test", "!**/internal/{bench,cli,qualify}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/bench}]
        agent:
          files: ["**/internal/**", "!$test", "!**/internal/{agent,cli,qualify}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/agent}]
        profile:
          files: ["**/internal/**", "!$test", "!**/internal/{profile,cli,qualify,bench,agent}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/profile}]
        prove:
          files: ["**/internal/**", "!$test", "!**/internal/{prove,cli,qualify,bench,agent}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/prove}]
        doctor:
          files: ["**/internal/**", "!$test", "!**/internal/{doctor,cli,qualify,bench,agent}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/doctor}]
        pack:
          files: ["**/internal/**", "!$test", "!**/internal/{pack,cli,qualify,bench,agent}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/pack}]
        checkpoint:
          files: ["**/internal/**", "!$test", "!**/internal/{checkpoint,cli,qualify,bench,agent}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/checkpoint}]
        diagnose:
          files: ["**/internal/**", "!$test", "!**/internal/{diagnose,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/diagnose}]
        sampler:
          files: ["**/internal/**", "!$test", "!**/internal/{sampler,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/sampler}]
        engine:
          files: ["**/internal/**", "!$test", "!**/internal/{engine,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/engine}]
        recording:
          files: ["**/internal/**", "!$test", "!**/internal/{recording,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/recording}]
        gds:
          files: ["**/internal/**", "!$test", "!**/internal/{gds,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/gds}]
        launch:
          files: ["**/internal/**", "!$test", "!**/internal/{launch,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/launch}]
        cluster:
          files: ["**/internal/**", "!$test", "!**/internal/{cluster,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/cluster}]
        store:
          files: ["**/internal/**", "!$test", "!**/internal/{store,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/store}]
        report:
          files: ["**/internal/**", "!$test", "!**/internal/{report,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/report}]
        host:
          files: ["**/internal/**", "!$test", "!**/internal/{host,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine,recording,gds,launch,cluster,store,report}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/host}]
        nvidia:
          files: ["**/internal/**", "!$test", "!**/internal/{nvidia,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine,recording,gds,launch,cluster,store,report}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/nvidia}]
        form:
          files: ["**/internal/**", "!$test", "!**/internal/{form,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine,recording,gds,launch,cluster,store,report}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/form}]
        prom:
          files: ["**/internal/**", "!$test", "!**/internal/{prom,cli,qualify,bench,agent,profile,prove,doctor,pack,checkpoint,diagnose,sampler,engine,recording,gds,launch,cluster,store,report}/**"]
          deny: [{pkg: github.com/gpufeed/gpufeed/internal/prom}]
