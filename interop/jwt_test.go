package interop_test

import (
	"bytes"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	ginjwt "github.com/appleboy/gin-jwt/v2"
	"github.com/gin-gonic/gin"
	jwt4 "github.com/golang-jwt/jwt/v4"
	"github.com/golang-jwt/jwt/v5"
	echojwt "github.com/labstack/echo-jwt/v4"
	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/ginmw"
	"github.com/leakybucket/leakybucket/keyfunc"
)

var jwtSecret = []byte("test secret")

// keyLog collects what keyfunc logs.
func keyLog(t *testing.T) *bytes.Buffer {
	t.Helper()
	var buf bytes.Buffer
	old := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(&buf, nil)))
	t.Cleanup(func() { slog.SetDefault(old) })
	return &buf
}

// asUsers sends one request from one address for each pair of user and tenant.
func asUsers(t *testing.T, h http.Handler, callers ...[2]int64) (statuses []int) {
	t.Helper()
	for _, c := range callers {
		claims := jwt.MapClaims{"sub": c[0], "identity": c[0], "org_id": c[1], "exp": time.Now().Add(time.Hour).Unix()}
		token, err := jwt.NewWithClaims(jwt.SigningMethodHS256, claims).SignedString(jwtSecret)
		require.NoError(t, err)
		r, w := httptest.NewRequestWithContext(t.Context(), "GET", "/", nil), httptest.NewRecorder()
		r.Header.Set("Authorization", "Bearer "+token)
		h.ServeHTTP(w, r)
		statuses = append(statuses, w.Code)
	}
	return statuses
}

// checkUsersAndTenants expects a limit of one request, by each key in turn.
func checkUsersAndTenants(t *testing.T, app func(keyfunc.Func) http.Handler, id int64, tenant keyfunc.Func, users ...keyfunc.Func) {
	t.Helper()
	log, callers := keyLog(t), [][2]int64{{id, id}, {id + 1, id}, {id, id + 1}}
	for i, user := range users {
		assert.Equal(t, []int{200, 200, 429}, asUsers(t, app(user), callers...), "user key %d", i)
	}
	assert.Equal(t, []int{200, 429, 200}, asUsers(t, app(tenant), callers...))
	assert.Empty(t, log.String())
}

// A float64 cannot tell this id from the next.
const snowflake = 1 << 60

type orgClaims struct {
	jwt.RegisteredClaims
	User int64 `json:"sub"`
	Org  int64 `json:"org_id"`
}

func TestEchoJWT(t *testing.T) {
	for _, config := range []echojwt.Config{
		{SigningKey: jwtSecret},
		{SigningKey: jwtSecret, NewClaimsFunc: func(echo.Context) jwt.Claims { return new(orgClaims) }},
	} {
		app := func(key keyfunc.Func) http.Handler {
			e := echo.New()
			e.Use(echojwt.WithConfig(config), echomw.LeakyBucket(bucket.PerHour(1), key))
			e.GET("/", func(echo.Context) error { return nil })
			return e
		}
		tenant := keyfunc.StoredJWT("user").Claim("org_id")
		for _, id := range []int64{41, snowflake} {
			checkUsersAndTenants(t, app, id, tenant, keyfunc.Value("user"), keyfunc.StoredJWT("user").Subject())
		}
	}
}

func TestGinJWT(t *testing.T) {
	gin.SetMode(gin.ReleaseMode)
	app := func(opts ...jwt4.ParserOption) func(keyfunc.Func) http.Handler {
		return func(key keyfunc.Func) http.Handler {
			auth, err := ginjwt.New(&ginjwt.GinJWTMiddleware{Key: jwtSecret, ParseOptions: opts})
			require.NoError(t, err)
			r := gin.New()
			r.GET("/", auth.MiddlewareFunc(), ginmw.LeakyBucket(bucket.PerHour(1), key))
			return r
		}
	}
	claims := keyfunc.StoredJWT("JWT_PAYLOAD")
	users := []keyfunc.Func{keyfunc.Value("identity"), keyfunc.Value("JWT_PAYLOAD"), claims.Subject(), claims.Claim("identity")}
	checkUsersAndTenants(t, app(), 41, claims.Claim("org_id"), users...)
	checkUsersAndTenants(t, app(jwt4.WithJSONNumber()), snowflake, claims.Claim("org_id"), users...)

	// Without that option, gin-jwt has rounded the ids before we see them.
	for _, user := range users {
		log := keyLog(t)
		asUsers(t, app()(user), [2]int64{snowflake}, [2]int64{snowflake + 1})
		assert.Equal(t, 1, strings.Count(log.String(), "WithJSONNumber"))
	}
}
