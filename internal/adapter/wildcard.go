package adapter

import "net/url"

// Unescape decodes value if the router matched it against the path as the client
// wrote it, as echo and chi do. Otherwise "1" and "%31" would be two keys.
func Unescape(u *url.URL, value string) string {
	if u.RawPath != "" {
		if decoded, err := url.PathUnescape(value); err == nil {
			return decoded
		}
	}
	return value
}
