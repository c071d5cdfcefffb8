package keyfunc

import (
	"errors"
	"fmt"
	"strings"
)

// ExceptAddresses returns a policy.Rule's When for every request but those from
// the given addresses and CIDR ranges. It finds the client as [ClientIP] does with c.
//
// A proxy inside the ranges exempts none of its clients: a request is not exempt if
// its client cannot be read from the header, or if it names one that c does not believe.
func ExceptAddresses(c IPConfig, ranges ...string) (func(Request) bool, error) {
	p, err := newProxies(c)
	errs, exempt := []error{err}, &proxies{}
	for _, text := range ranges {
		if exempt.trust(strings.TrimSpace(text)) != nil {
			errs = append(errs, fmt.Errorf(`keyfunc: ExceptAddresses was given %q; each must be one address, "unix", or a CIDR range short of all`, text))
		}
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return func(r Request) bool {
		var t trail
		if p.follow(r, &t); !exempt.trusts(t.client) {
			return true
		} else if t.hops == 0 {
			return p.headerNamingAnother(r) != ""
		}
		return t.unread != "" || t.rest.previous() != "" || t.lost && p.hops > 0
	}, nil
}
