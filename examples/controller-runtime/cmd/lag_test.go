package main

import (
	"io"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"k8s.io/client-go/rest"
)

// laggingWatches makes each read of a watch arrive late.
type laggingWatches struct{ http.RoundTripper }

func (l laggingWatches) RoundTrip(r *http.Request) (*http.Response, error) {
	response, err := l.RoundTripper.RoundTrip(r)
	if err == nil && r.URL.Query().Has("watch") {
		response.Body = lateBody{response.Body}
	}
	return response, err
}

type lateBody struct{ io.ReadCloser }

func (b lateBody) Read(p []byte) (int, error) {
	defer time.Sleep(50 * time.Millisecond)
	return b.ReadCloser.Read(p)
}

func TestALaggingCacheCausesNoFailure(t *testing.T) {
	config := rest.CopyConfig(managerConfig)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return laggingWatches{next} })
	startManagerWith(t, config, settings{})
	app, retries := newApp(newNamespace(t), "web"), counter(syncsTotal, "Recoverable")

	check(admin.Create(t.Context(), app))
	finishRollout(t, app)
	for _, image := range []string{"web:2", "web:3"} {
		app.Spec.Template.Spec.Containers[0].Image = image
		check(admin.Update(t.Context(), app))
		finishRollout(t, app)
	}

	assert.Zero(t, retries(), "neither a Conflict nor a second creation")
}
