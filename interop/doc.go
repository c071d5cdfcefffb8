// Package interop tests the library among other people's routers and middleware.
// It is a module of its own, so that users do not inherit them.
package interop
