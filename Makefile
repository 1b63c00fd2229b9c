SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.NOTPARALLEL:
.PHONY: test lint test-local test-nvidia test-other-systems toolkit test-cluster test-stacks test-dra test-hardware test-upgrade record-release test-engines test-integrations test-peer test-install test-oldest soak demo demo-stop release bench generate

TOOLS := . tests/lab/env.sh &&
TARGET := $(or $(CARGO_TARGET_DIR),target)
PLAIN_INSTALL := LAB_VALUES=tests/nvidia/values.yaml
ON_LAST_RELEASE := RELEASED=1 NODES="cpu h100 a100 spare"
IN_DRA_MODE := LAB_VALUES=tests/lab/values.yaml,tests/lab/dra.yaml
SCRIPTS = $(shell grep -rlE '^.(!/bin/(ba)?sh| shellcheck)' .ci scripts tests)

# The cluster's tests mostly wait, so two long builds run beside them, on cores that nothing else wants.
test:
	tests/lab/install cluster
	$(MAKE) lint test-local test-nvidia
	chrt --idle 0 $(MAKE) test-other-systems toolkit & builds=$$!; $(MAKE) test-cluster; wait $$builds
	$(MAKE) test-stacks
	$(TOOLS) promtool test rules tests/fixtures/alert-tests.yaml

lint:
	tests/lab/install lint
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --test cluster -- -D warnings
	$(TOOLS) cargo deny --log-level error check licenses bans sources
	$(TOOLS) shellcheck -x $(SCRIPTS)
	$(TOOLS) actionlint .github/workflows/*.yaml
	$(TOOLS) "$$LAB_TOOLS/python/bin/ruff" check --no-cache tests
	$(TOOLS) "$$LAB_TOOLS/python/bin/ruff" format --no-cache --check tests
	$(TOOLS) helm lint --strict --quiet --namespace gpuslot --kube-version 1.30.0 charts/gpuslot
	$(TOOLS) scripts/generate --check

# Most of these wait for the plugin's polls, so they need more threads than there are cores.
test-local:
	tests/lab/install lint
	cargo test --locked -- --test-threads 16
	$(TOOLS) "$$LAB_TOOLS/python/bin/python" tests/nvml-sim/check_abi.py $(TARGET)/debug/deps/libnvml_sim.so

test-nvidia:
	tests/lab/install lint
	tests/nvidia/install driver
	$(TOOLS) cargo test --locked --test plugin -- --ignored --test-threads 8 real_nvml:: usage::
	tests/nvidia/check-samples $(TARGET)/debug/deps/libnvml_sim.so

test-other-systems:
	tests/other-systems

toolkit:
	tests/nvidia/install toolkit

test-cluster:
	tests/cluster/run

test-stacks:
	tests/nvidia/install driver toolkit
	NODES="cpu nvidia-default nvidia-installed operator driver-only no-cdi red-hat" $(PLAIN_INSTALL) tests/cluster/run --ignored stacks::

# Time-slicing needs the device plugin. Shares need a gate, which is off by default before Kubernetes 1.36.
test-dra:
	$(IN_DRA_MODE) tests/cluster/run --include-ignored allocation:: faults:: visibility:: usage:: dra:: a_profile_gets \
	  --skip time_sliced --skip dra::shares::
	NODES="cpu spare" LAB_GATES=DRAConsumableCapacity=true $(IN_DRA_MODE) tests/cluster/run --ignored dra::shares::
	tests/nvidia/install driver toolkit
	NODES="cpu nvidia-default nvidia-installed operator driver-only" $(PLAIN_INSTALL),tests/lab/dra.yaml \
	  tests/cluster/run --ignored stacks::where_ stacks::beside_ stacks::with_only

test-hardware:
	@tests/nvidia/hardware

test-upgrade:
	$(ON_LAST_RELEASE) tests/cluster/run --ignored released::upgrade::

record-release:
	$(ON_LAST_RELEASE) tests/cluster/run --ignored released::record::

test-engines:
	tests/engines/install
	tests/cluster/run --ignored engines:: --skip on_any_stack --skip one_of_two_nodes
	NODES="cpu h100 h100-twin" tests/cluster/run --ignored one_of_two_nodes
	NODES="cpu h100 a100 l40s" $(IN_DRA_MODE) tests/cluster/run --ignored nextflow_gives usage_by_process
	tests/nvidia/install driver toolkit
	NODES="cpu operator driver-only" $(PLAIN_INSTALL) tests/cluster/run --ignored on_any_stack

test-integrations:
	tests/integrations/install
	NODES="cpu h100 a100 mixed" tests/cluster/run --ignored controllers::

test-peer:
	@test -x "$(PEER)" || { echo "Give the full path of a build of NVIDIA's plugin: make test-peer PEER=..." >&2; exit 2; }
	cargo test --locked --test plugin -- --include-ignored peer::
	NODES="cpu h100" tests/cluster/run --ignored migration::

test-install:
	tests/packages
	tests/image-layers

test-oldest:
	LAB_KUBERNETES=1.30.3 LAB_HELM=3.15.1 tests/cluster/run

# The test of the tasks' own check needs time-slicing, which DRA mode lacks.
soak:
	NODES="cpu h100 a100" SOAK_TASKS=$${SOAK_TASKS:-2000} TIME_LIMIT=3h $(if $(filter dra,$(MODE)),$(IN_DRA_MODE)) \
	  tests/cluster/run soak:: $(if $(PEER),--include-ignored) $(if $(filter dra,$(MODE)),--skip soak::task::)

demo:
	@scripts/demo

demo-stop:
	tests/lab/lab down

release:
	tests/lab/install helm
	scripts/build dist
	$(TOOLS) scripts/package dist

bench:
	tests/lab/install cluster
	tests/nvidia/install driver
	scripts/build dist
	tests/bench/run

generate:
	tests/lab/install helm
	$(TOOLS) scripts/generate
