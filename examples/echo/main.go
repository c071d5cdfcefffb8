// Command echo limits every route by address, and shapes each user's orders to 5 a
// second. Users are the subjects of tokens signed with $JWT_SECRET.
package main

import (
	"log"
	"net/http"
	"os"

	"github.com/golang-jwt/jwt/v5"
	"github.com/labstack/echo/v4"

	"github.com/leakybucket/leakybucket/bucket"
	"github.com/leakybucket/leakybucket/echomw"
	"github.com/leakybucket/leakybucket/keyfunc"
)

func main() {
	secret := []byte(os.Getenv("JWT_SECRET"))
	if len(secret) == 0 {
		log.Fatal("set JWT_SECRET to the key that signs tokens")
	}
	user := keyfunc.JWTSubject(func(*jwt.Token) (any, error) { return secret, nil })

	e := echo.New()
	e.Use(echomw.LeakyBucket(bucket.PerSecond(10).Burst(20), keyfunc.IP()))
	e.POST("/orders", createOrder, echomw.LeakyBucket(bucket.PerSecond(5).Queue(20), user))
	log.Fatal(e.Start("localhost:8080"))
}

func createOrder(c echo.Context) error { return c.NoContent(http.StatusCreated) }
