package keyfunc

import (
	"fmt"
	"net/http"
	"regexp"
	"strings"
)

const authorization = "Authorization"

var token = regexp.MustCompile("^[-!#$%&'*+.^_`|~0-9A-Za-z]+$")

// Header keys by a header's first value. A client can invent values, so use it
// after the header has been authenticated, or beside a rule keyed by address.
//
// In Authorization and Proxy-Authorization, the scheme's case and the spaces after
// it make no difference.
func Header(name string) Func {
	name, err := headerName(name)
	if err != nil {
		panic(err)
	}
	source := "header:" + name + ":"
	hasScheme := name == authorization || name == "Proxy-Authorization"
	return func(r Request) string {
		if values := r.Header[name]; len(values) > 0 {
			if hasScheme {
				if scheme, credential := cutScheme(values[0]); credential != "" {
					return source + usualSpelling(scheme) + " " + credential
				}
			}
			return from(source, strings.TrimSpace(values[0]))
		}
		if name == "Host" { // net/http moves it out of the map.
			return from(source, strings.ToLower(r.Host))
		}
		return ""
	}
}

// headerName returns name as it appears in an http.Header.
func headerName(name string) (string, error) {
	trimmed := strings.TrimSpace(name)
	if !token.MatchString(trimmed) {
		return "", fmt.Errorf("keyfunc: Header is %q; it must be a header's name, such as X-Forwarded-For", name)
	}
	return http.CanonicalHeaderKey(trimmed), nil
}

// cutScheme splits an Authorization value. A value of one word has no credential.
func cutScheme(value string) (scheme, credential string) {
	value = strings.TrimSpace(value)
	for i := range len(value) {
		if value[i] == ' ' || value[i] == '\t' {
			return value[:i], strings.TrimSpace(value[i:])
		}
	}
	return value, ""
}

// schemes holds the commonest schemes, and those that are not usually written
// like "Bearer". Keys contain these spellings, so the list cannot change.
var schemes = []string{
	"Bearer", "Basic", "ApiKey", "AWS", "AWS4-HMAC-SHA256", "DPoP", "GNAP", "HMAC", "HMAC-SHA256", "HOBA", "JWT", "MAC",
	"NTLM", "OAuth", "PrivateToken", "SCRAM-SHA-1", "SCRAM-SHA-256", "SharedAccessSignature", "SharedKey", "SSWS", "vapid",
}

func usualSpelling(scheme string) string {
	for _, usual := range schemes {
		if strings.EqualFold(scheme, usual) {
			return usual
		}
	}
	return http.CanonicalHeaderKey(scheme)
}
