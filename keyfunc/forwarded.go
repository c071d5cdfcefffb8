package keyfunc

import "strings"

const (
	forwardedFor = "X-Forwarded-For"
	forwarded    = "Forwarded"
	// cloudFront always ends in a port, which may look like part of an IPv6 address.
	cloudFront = "Cloudfront-Viewer-Address"

	// maxEntry bounds the bytes read for one hop. A Forwarded entry may hold a
	// host name beside its addresses.
	maxEntry = 512
)

// chain reads a forwarding header from the right, where the proxies write. What
// the client put on the left cannot change how those entries are read.
type chain struct {
	lines  []string
	rest   string
	header string
}

// previous returns the text of the next address to the left. It is empty at the
// end of the header and for an entry that cannot be read.
func (c *chain) previous() string {
	for range maxHops { // HTTP lists may have empty elements.
		if c.rest == "" {
			if len(c.lines) == 0 {
				break
			}
			c.rest, c.lines = c.lines[len(c.lines)-1], c.lines[:len(c.lines)-1]
		}
		rest, entry, ok := cutLast(c.rest, ',')
		if !ok {
			break
		}
		if c.rest = rest; entry == "" {
			continue
		}
		switch c.header {
		case forwarded:
			return forValue(entry)
		case cloudFront:
			if host := withoutPort(entry); isAddr(host) {
				return host
			}
		}
		return entry
	}
	return ""
}

// forValue returns the "for" of a Forwarded element, or "" unless it has exactly one.
func forValue(element string) string {
	var value string
	found := 0
	for element != "" {
		rest, pair, ok := cutLast(element, ';')
		if !ok {
			return ""
		}
		if name, v, _ := strings.Cut(pair, "="); strings.EqualFold(strings.TrimSpace(name), "for") {
			value = strings.Trim(v, `" `)
			found++
		}
		element = rest
	}
	if found != 1 {
		return ""
	}
	return value
}

// cutLast splits s at its last sep outside quotes, and trims the last part. It
// fails if that part is too long or has an open quote.
func cutLast(s string, sep byte) (rest, last string, ok bool) {
	quoted := false
	for i := len(s) - 1; i >= 0; i-- {
		switch {
		case len(s)-i > maxEntry:
			return "", "", false
		case s[i] == sep && !quoted:
			return s[:i], strings.TrimSpace(s[i+1:]), true
		case s[i] == '"' && (!quoted || i == 0 || s[i-1] != '\\'):
			quoted = !quoted
		}
	}
	return "", strings.TrimSpace(s), !quoted
}
