package chimw_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"github.com/stretchr/testify/assert"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/chimw"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/policy"
)

type wrapper = func(http.Handler) http.Handler

func send(t *testing.T, h http.Handler, request string) *httptest.ResponseRecorder {
	t.Helper()
	method, target, _ := strings.Cut(request, " ")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequestWithContext(t.Context(), method, target, nil))
	return w
}

// spy returns a limiter that notes the route and the wildcards that its key sees.
func spy(seen *string) wrapper {
	return chimw.LeakyBucket(bucket.PerHour(1000), func(r keyfunc.Request) string {
		*seen = r.Route() + "|" + r.Param("org") + "|" + r.Param("id") + "|" + r.Param("*")
		return "k"
	})
}

// site builds three routers, one within another, with the limiter in one place.
func site(place string, limiter wrapper, first ...wrapper) http.Handler {
	at := func(here string) wrapper {
		if here == place {
			return limiter
		}
		return func(next http.Handler) http.Handler { return next }
	}
	show := func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write([]byte(chi.URLParam(r, "org"))) }
	users := chi.NewRouter()
	users.Use(at("inner Use"))
	users.With(at("With")).Get("/", show)
	users.With(at("With")).Get("/{id}", show)
	users.Group(func(r chi.Router) {
		r.Use(at("With"))
		r.Get("/{id:[0-9]+}/files/*", show)
	})
	root := chi.NewRouter()
	root.Use(first...)
	root.Use(at("root Use"))
	root.Group(func(r chi.Router) {
		r.Use(at("Group around a Route"))
		r.Route("/orgs/{org}", func(r chi.Router) {
			r.Use(at("middle Use"))
			r.With(at("With before Mount")).Mount("/users", at("around the inner")(users))
		})
	})
	return at("around the root")(root)
}

var places = []string{"root Use", "Group around a Route", "middle Use", "With before Mount", "around the inner", "inner Use", "With"}

func TestKeysSeeTheWholeRouteFromAnywhere(t *testing.T) {
	for _, place := range append(places, "around the root") {
		var seen string
		h := site(place, spy(&seen))
		for request, want := range map[string]string{
			"GET /orgs/a/users":             "/orgs/{org}/users|a||",
			"GET /orgs/a/users/":            "/orgs/{org}/users|a||",
			"GET /orgs/a/users/7":           "/orgs/{org}/users/{id}|a|7|",
			"GET /orgs/a/users/%37":         "/orgs/{org}/users/{id}|a|7|",
			"GET /orgs/a/users/%2537":       "/orgs/{org}/users/{id}|a|%37|",
			"GET /orgs/a/users/x%2Fy":       "/orgs/{org}/users/{id}|a|x/y|",
			"GET /orgs/a/users/7/files/b/c": "/orgs/{org}/users/{id:[0-9]+}/files/*|a|7|b/c",
		} {
			seen = ""
			assert.Equal(t, "a", send(t, h, request).Body.String(), "%s: %s", place, request)
			assert.Equal(t, want, seen, "%s: %s", place, request)
		}
		for _, miss := range []string{"GET /orgs/a/users/7/none", "POST /orgs/a/users/7", "BREW /orgs/a/users/7", "GET /none"} {
			seen = "|" // A limiter further in does not run.
			send(t, h, miss)
			assert.Regexp(t, `^\|`, seen, "%s: %s", place, miss)
		}
	}
}

func TestKeysFollowMiddlewareThatChangesTheRouting(t *testing.T) {
	for _, place := range places {
		var seen string
		h := site(place, spy(&seen), middleware.CleanPath, middleware.StripSlashes, middleware.GetHead)
		for _, request := range []string{"GET /orgs/a/users/7/", "GET /orgs//a/users/7", "HEAD /orgs/a/users/7"} {
			if place == "around the inner" && strings.HasPrefix(request, "HEAD") {
				continue // GetHead cannot see into a wrapped router, so chi answers 405.
			}
			seen = ""
			assert.Equal(t, 200, send(t, h, request).Code)
			assert.Equal(t, "/orgs/{org}/users/{id}|a|7|", seen, "%s: %s", place, request)
		}
	}
}

func TestKeysFollowASubRoutersOwnRewriting(t *testing.T) {
	var seen string
	r := chi.NewRouter()
	r.Route("/users", func(r chi.Router) {
		r.Use(middleware.StripSlashes, spy(&seen))
		r.Get("/{id}", http.NotFound)
	})
	send(t, r, "GET /users/7/")
	assert.Equal(t, "/users/{id}||7|", seen)
}

func TestChiWithinAServeMux(t *testing.T) {
	var seen string
	mux := http.NewServeMux()
	mux.Handle("/v1/", http.StripPrefix("/v1", site("root Use", spy(&seen))))
	send(t, mux, "GET /v1/orgs/a/users/7")
	assert.Equal(t, "/orgs/{org}/users/{id}|a|7|", seen)
}

func TestAMountedHandlerIsOneRoute(t *testing.T) {
	var seen string
	r := chi.NewRouter()
	r.Use(spy(&seen))
	r.Get("/", http.NotFound)
	r.Mount("/static", http.NotFoundHandler())
	send(t, r, "GET /static/a/b")
	assert.Equal(t, "/static/*|||a/b", seen)
	send(t, r, "GET /")
	assert.Equal(t, "/|||", seen)
}

func TestRefusals(t *testing.T) {
	r := chi.NewRouter()
	teapot := chimw.OnRefusal(func(w http.ResponseWriter, _ *http.Request, _ *policy.Refusal) { w.WriteHeader(http.StatusTeapot) })
	r.With(chimw.Middleware(policy.Must(bucket.PerHour(1), keyfunc.Route()), teapot)).Get("/a", func(http.ResponseWriter, *http.Request) {})
	r.Get("/b", func(w http.ResponseWriter, r *http.Request) { chimw.Refuse(w, r, bucket.Decision{}, nil) })
	assert.Equal(t, []int{200, 418, 429}, []int{send(t, r, "GET /a").Code, send(t, r, "GET /a").Code, send(t, r, "GET /b").Code})
	assert.PanicsWithValue(t, "chimw: Middleware was given a nil Policy", func() { chimw.Middleware(nil) })
}
