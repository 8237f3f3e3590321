package apiwrite_test

import (
	"bytes"
	"io"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer/cbor"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/ctrlsync/ctrlsync/crsync/internal/apiwrite"
)

func TestAReplyIsReadInEachEncodingAndLeftForTheClient(t *testing.T) {
	json, _ := runtime.SerializerInfoForMediaType(scheme.Codecs.SupportedMediaTypes(), runtime.ContentTypeJSON)
	encoders := map[string]runtime.Encoder{
		"application/json; charset=utf-8": json.Serializer,
		runtime.ContentTypeProtobuf:       protobuf.NewSerializer(nil, nil),
		runtime.ContentTypeCBOR:           cbor.NewSerializer(nil, nil),
	}
	web, status := metav1.ObjectMeta{Name: "web", ResourceVersion: "7"}, metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	tests := []struct {
		name    string
		code    int
		body    runtime.Object
		outcome apiwrite.Outcome
		objects int
		detail  apiwrite.Detail
	}{
		{"an object", 200, &corev1.Pod{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"}, ObjectMeta: web}, apiwrite.Written, 1, apiwrite.WholeObject},
		{"metadata", 200, &metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "meta.k8s.io/v1", Kind: "PartialObjectMetadata"}, ObjectMeta: web}, apiwrite.Written, 1, apiwrite.MetadataOnly},
		{"a Status", 200, &metav1.Status{TypeMeta: status}, apiwrite.Gone, 0, 0},
		{"a 404 about the object", 404, &metav1.Status{TypeMeta: status, Details: &metav1.StatusDetails{Name: "web"}}, apiwrite.Gone, 0, 0},
		{"another 404", 404, &metav1.Status{TypeMeta: status}, apiwrite.PerhapsGone, 0, 0},
		{"a refusal", 403, &metav1.Status{TypeMeta: status}, apiwrite.Failed, 0, 0},
	}
	for contentType, encoder := range encoders {
		for _, tt := range tests {
			t.Run(tt.name+" as "+contentType, func(t *testing.T) {
				sent, err := runtime.Encode(encoder, tt.body)
				require.NoError(t, err)
				response := &http.Response{StatusCode: tt.code, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(bytes.NewReader(sent))}
				deletion := apiwrite.Request{Target: apiwrite.Target{Name: "web"}, Deletes: true}

				reply := apiwrite.NewDecoder(scheme.Scheme).ReadReply(deletion, response, nil)

				assert.Equal(t, tt.outcome, reply.Outcome)
				assert.Len(t, reply.Objects, tt.objects)
				assert.Equal(t, tt.detail, reply.Detail)
				left, err := io.ReadAll(response.Body)
				require.NoError(t, err)
				assert.Equal(t, sent, left)
			})
		}
	}
}
