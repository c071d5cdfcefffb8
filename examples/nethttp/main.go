// Command nethttp limits every route by address, and shapes each user's orders to 5 a
// second. Users are the subjects of tokens signed with $JWT_SECRET.
package main

import (
	"log"
	"net/http"
	"os"

	"github.com/golang-jwt/jwt/v5"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/keyfunc"
	"github.com/leakybucket/leakybucket/nethttp"
)

func main() {
	secret := []byte(os.Getenv("JWT_SECRET"))
	if len(secret) == 0 {
		log.Fatal("set JWT_SECRET to the key that signs tokens")
	}
	user := keyfunc.JWTSubject(func(*jwt.Token) (any, error) { return secret, nil })

	limit := nethttp.LeakyBucket(bucket.PerSecond(10).Burst(20), keyfunc.IP())
	shape := nethttp.LeakyBucket(bucket.PerSecond(5).Queue(20), user)
	mux := http.NewServeMux()
	mux.Handle("POST /orders", shape(http.HandlerFunc(createOrder)))
	log.Fatal(http.ListenAndServe("localhost:8080", limit(mux)))
}

func createOrder(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusCreated) }
