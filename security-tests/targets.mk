.PHONY: security-test security-test-full security-tools

PROMISES := go run ./security-tests/promises
# Within "make test", test-go starts its command with $(RECORD), and security-test
# then reuses the results. The name holds the pid of this make.
RESULTS := .dev/results/$(shell echo $$PPID).json
test: RECORD := $(PROMISES) -record $(RESULTS)
test: REUSE := -reuse $(RESULTS) -browser $(call REPORT,test-web)
# These tests spend much of their time waiting, so more run at once than there are cores.
SECURITY_TEST := $(GO_TEST) -parallel 4

security-test: security-tools ## Test each security promise on a real engine, and print a table of them
	$(LIVE) $(PROMISES) $(REUSE) $(SECURITY_TEST)

security-test-full: security-tools test-web test-compose ## The same in long form, with the browser, Compose, gVisor and remapped users
	@security-tests/need.sh
	$(LIVE) $(PROMISES) -full -browser $(call REPORT,test-web) -browser $(call REPORT,test-compose) $(SECURITY_TEST) -timeout 60m

security-tools: build engine
	@$(DEV)/need.sh cc
	@$(DEV)/need.sh curl
	@$(DEV)/need.sh pip

SCRIPTS += security-tests/need.sh security-tests/kube.sh
