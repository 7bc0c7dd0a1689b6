# A module with a dependency from Debian, and a test of its HTTP handler.
cp -rL /usr/share/gocode/src/github.com/google/go-cmp cmp
cat > go.mod <<'END'
module shop
go 1.19
require github.com/google/go-cmp v0.0.0
replace github.com/google/go-cmp => ./cmp
END
cat > main.go <<'END'
package main

import ("fmt"; "net/http"; "os/user")

func price(writer http.ResponseWriter, _ *http.Request) { fmt.Fprint(writer, 42) }
func main() { _, err := user.Current(); fmt.Println("looked the user up:", err) }
END
cat > main_test.go <<'END'
package main

import ("io"; "net/http"; "net/http/httptest"; "testing"; "github.com/google/go-cmp/cmp")

func TestOverHTTP(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(price))
	defer server.Close()
	response, err := http.Get(server.URL)
	if err != nil { t.Fatal(err) }
	body, _ := io.ReadAll(response.Body)
	if difference := cmp.Diff("42", string(body)); difference != "" { t.Fatal(difference) }
}
END
export GOPROXY=off
go test -vet=off -v . | sed -E 's/[[:space:]]\(?[0-9.]+s\)?$//'
go run .
