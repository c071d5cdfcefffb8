package conn

import (
	"net/http"
	"strings"
)

// CopyBack gives a request what the handlers have recorded on its copy. Outer
// middleware reads the route there, and the server finds the multipart files
// that it must remove. Only what has changed is written.
func CopyBack(original, copied *http.Request) {
	if original.Pattern != copied.Pattern {
		original.Pattern = copied.Pattern
		for segment := range strings.SplitSeq(copied.Pattern, "/") {
			if strings.HasPrefix(segment, "{") && segment != "{$}" {
				name := strings.Trim(segment, "{.}")
				original.SetPathValue(name, copied.PathValue(name))
			}
		}
	}
	if original.MultipartForm != copied.MultipartForm || len(original.Form) != len(copied.Form) {
		original.Form, original.PostForm, original.MultipartForm = copied.Form, copied.PostForm, copied.MultipartForm
	}
	if original.RemoteAddr != copied.RemoteAddr {
		original.RemoteAddr = copied.RemoteAddr
	}
}
