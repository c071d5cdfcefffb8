package keyfunc

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/golang-jwt/jwt/v5"
)

// field is a claim that keys are made from.
type field struct {
	path    []string
	subject bool
	source  string
	missing warning
}

func newField(path ...string) *field {
	if slices.Equal(path, []string{"sub"}) {
		return &field{path: path, subject: true, source: "jwt:"}
	}
	return &field{path: path, source: fmt.Sprintf("claim:%q:", path)}
}

// key returns the field's key in verified claims, or "". Every key from a token is
// made here. raw is the token's text, if it is known.
func (f *field) key(claims any, raw string) string {
	object, ok := asObject(claims)
	if !ok {
		if typed, ok := claims.(jwt.Claims); ok && f.subject {
			subject, subjectErr := typed.GetSubject()
			issuer, issuerErr := typed.GetIssuer()
			if subjectErr == nil && issuerErr == nil && subject != "" {
				return f.format(issuer, subject)
			}
		}
		data, _ := json.Marshal(claims) // What has no JSON has no claims.
		object = decodeExactly(data)
	}
	issuer, id := object["iss"], f.find(object)
	if rounded(issuer) || rounded(id) {
		if object = payload(raw); object == nil {
			return ""
		}
		issuer, id = object["iss"], f.find(object)
	}
	return f.format(issuer, id)
}

func (f *field) find(object map[string]any) (value any) {
	for _, name := range f.path {
		value = object[name]
		object, _ = asObject(value)
	}
	return value
}

func (f *field) format(issuer, id any) string {
	issuerText, _ := claimText(issuer)
	idText, isJSON := claimText(id)
	if idText == "" {
		return ""
	}
	mark := ":"
	if isJSON { // No string can pose as an array or an object.
		mark = "j:"
	}
	return f.source + strconv.Itoa(len(issuerText)) + mark + issuerText + idText
}

// checked passes on the key of a valid token, and warns if there is none.
func (f *field) checked(key string) string {
	if key == "" && !f.missing.logged.Load() {
		f.missing.log("a valid token gives no key, since this claim is missing, empty, or a number that was rounded in decoding; "+
			"name the claim that holds the id with Claims.Claim, and decode large numbers with jwt.WithJSONNumber",
			"claim", strings.Join(f.path, "."))
	}
	return key
}

// claimText returns a string or a number as plain text, and anything else as JSON.
func claimText(value any) (s string, isJSON bool) {
	switch value := value.(type) {
	case nil:
		return "", false
	case string:
		return value, false
	case json.Number: // 42.0 and 4.2e1 are 42, as they are in a float64.
		if n, err := value.Float64(); err == nil && math.Abs(n) < exactFloats {
			return strconv.FormatFloat(n, 'f', -1, 64), false
		}
		return value.String(), false
	}
	if s, ok := text(reflect.ValueOf(value)); ok {
		return s, false
	}
	data, _ := json.Marshal(value) // It sorts an object's members.
	switch s = string(data); {
	case s == "null", s == "[]", s == "{}":
		return "", false
	case strings.HasPrefix(s, `"`): // A UUID, say, in claims that a program built.
		_ = json.Unmarshal(data, &s)
		return s, false
	}
	return s, true
}

// exactFloats is where neighbouring integers begin to share a float64.
const exactFloats = 1 << 53

// rounded reports whether decoding may have changed a number in value.
func rounded(value any) bool {
	switch value := value.(type) {
	case float64:
		return math.Abs(value) >= exactFloats
	case []any:
		return slices.ContainsFunc(value, rounded)
	case map[string]any:
		for _, member := range value {
			if rounded(member) {
				return true
			}
		}
	}
	return false
}

var objectType = reflect.TypeFor[map[string]any]()

// asObject accepts a map[string]any under any name, since each library has its own.
func asObject(value any) (map[string]any, bool) {
	switch value := value.(type) {
	case jwt.MapClaims:
		return value, true
	case map[string]any:
		return value, true
	}
	if v := reflect.Indirect(reflect.ValueOf(value)); v.Kind() == reflect.Map && v.CanConvert(objectType) {
		return v.Convert(objectType).Interface().(map[string]any), true
	}
	return nil, false
}

// payload returns a token's claims with their numbers as written, or nil.
func payload(token string) map[string]any {
	_, rest, _ := strings.Cut(token, ".")
	segment, _, _ := strings.Cut(rest, ".")
	data, _ := jwt.NewParser(jwt.WithPaddingAllowed()).DecodeSegment(segment)
	return decodeExactly(data)
}

func decodeExactly(data []byte) (object map[string]any) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	if d.Decode(&object) != nil {
		return nil
	}
	return object
}
