package prommetrics_test

import (
	"log"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
	"github.com/leakybucket/leakybucket/policy/prommetrics"
)

func Example() {
	rules := []policy.Rule{{Name: "api", Limit: bucket.PerSecond(10), Key: keyfunc.IP()}}

	metrics := prommetrics.New()
	prometheus.MustRegister(metrics)
	p, err := policy.New(policy.Config{Rules: rules, Observer: metrics.Observe})
	if err != nil {
		log.Fatal(err)
	}
	metrics.Watch(p)
}
