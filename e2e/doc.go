// Package e2e has the tests that cross packages: every adapter on every protocol and
// store, behind other middleware and behind nginx.
package e2e
