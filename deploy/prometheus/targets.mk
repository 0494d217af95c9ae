.PHONY: lint-alerts

lint: lint-alerts

lint-alerts: ## Check the Prometheus alert rules, and run their tests
	deploy/prometheus/promtool.sh check rules deploy/prometheus/alerts.yml
	deploy/prometheus/promtool.sh test rules deploy/prometheus/alerts_test.yml
