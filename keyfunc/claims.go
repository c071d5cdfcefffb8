package keyfunc

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/golang-jwt/jwt/v5"
)

// Claims makes keys from a request's token. [JWT] and [StoredJWT] say where that
// comes from. It is safe for concurrent use.
type Claims struct {
	verifier *verifier // if nil, the claims are stored
	storedAs any

	mu     sync.Mutex               // held to add a field
	fields atomic.Pointer[[]*field] // only ever grows
}

// StoredJWT reads claims from what authentication stored under key, with gin's or
// echo's Set or in the request's context: a valid *jwt.Token, or the claims
// themselves as a map or a struct, whose fields go by their JSON names. It verifies
// nothing. echo-jwt's key is "user", and gin-jwt's is "JWT_PAYLOAD".
func StoredJWT(key any) *Claims {
	must(key != nil, "StoredJWT needs a key")
	return &Claims{storedAs: key}
}

// Subject keys by the token's issuer and subject.
func (c *Claims) Subject() Func { return c.Claim("sub") }

// Claim keys by the token's issuer and one of its claims, such as "org_id". Further
// names lead into an object, as in Claim("app_metadata", "tenant").
//
// The claim may be of any JSON type; 42 and "42" are one id. A token without it
// gives no key, and the first such token is logged.
func (c *Claims) Claim(name string, inner ...string) Func {
	path := append([]string{name}, inner...)
	must(!slices.Contains(path, ""), "Claim needs a name")
	c.mu.Lock()
	defer c.mu.Unlock()
	var fields []*field
	if p := c.fields.Load(); p != nil {
		fields = *p
	}
	i := slices.IndexFunc(fields, func(f *field) bool { return slices.Equal(f.path, path) })
	if i < 0 {
		i, fields = len(fields), append(slices.Clip(fields), newField(path...))
		c.fields.Store(&fields)
	}
	f := fields[i]
	return func(r Request) string {
		if key := c.key(r, i); key != "" {
			return key
		}
		return f.describedKey(r)
	}
}

// key returns the key for the ith field.
func (c *Claims) key(r Request, i int) string {
	fields := *c.fields.Load()
	if c.verifier == nil {
		return fields[i].storedKey(r.Value(c.storedAs))
	}
	if key, valid := c.verifier.key(r, fields, i); valid {
		return fields[i].checked(key)
	}
	return ""
}

// storedKey returns the key in a token or claims that authentication left behind.
func (f *field) storedKey(value any) string {
	raw := ""
	if token, ok := value.(*jwt.Token); ok && token != nil {
		if !token.Valid {
			return ""
		}
		value, raw = token.Claims, token.Raw
	}
	if isNil(value) {
		return ""
	}
	return f.checked(f.key(value, raw))
}

// describedKey returns the key in a policy.Caller's Claims, or "" for any other request.
func (f *field) describedKey(r Request) string {
	if claims, ok := r.Native.(jwt.MapClaims); ok {
		return f.key(claims, "")
	}
	return ""
}
