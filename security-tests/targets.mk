.PHONY: security-test

security-test: build engine ## Test each security promise on a real engine
	@$(DEV)/need.sh cc
	@$(DEV)/need.sh curl
	@$(DEV)/need.sh pip
	$(LIVE) $(GO_TEST) ./security-tests/...
