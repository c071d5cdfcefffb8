package adapter

import (
	"fmt"
	"slices"

	"github.com/leakybucket/leakybucket/policy"
)

// RuleNames returns a copy of the names that Quotas was given. It panics unless p has each.
func RuleNames(p *policy.Policy, names []string) []string {
	rules := p.Config().Rules
	for _, name := range names {
		if !slices.ContainsFunc(rules, func(r policy.Rule) bool { return r.Name == name }) {
			panic(fmt.Sprintf("leakybucket: Quotas was given %q, and the policy has no such rule", name))
		}
	}
	return slices.Clone(names)
}
