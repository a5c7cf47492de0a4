# The system dependencies of the cluster and S3 tests. The Makefile includes this file.
WHEELHOUSE := build/wheelhouse
SEAWEEDFS := build/seaweedfs
export PATH := $(PATH):/usr/sbin:$(abspath $(SEAWEEDFS)/bin)

.PHONY: test-cluster cluster-programs s3-server

# Needs root on Linux, to make namespaces.
test-cluster: $(READY) $(WHEELHOUSE)/.ready cluster-programs
	$(BIN)/pytest -q -m cluster tests/cluster

cluster-programs:
	which ip ss sshd ssh rsync uptime >/dev/null || { apt-get -qq update && DEBIAN_FRONTEND=noninteractive \
		apt-get -qq -y --no-install-recommends install iproute2 openssh-server procps rsync; }

# Nodes have no network, and build the checkout with these.
$(WHEELHOUSE)/.ready: | $(READY)
	$(BIN)/pip download --quiet --dest $(WHEELHOUSE) setuptools
	touch $@

# Without it, `make test` skips the S3 tests.
s3-server:
	which weed >/dev/null || micromamba create --quiet -y -p $(abspath $(SEAWEEDFS)) -c conda-forge seaweedfs
