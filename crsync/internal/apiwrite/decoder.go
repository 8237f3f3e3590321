package apiwrite

import (
	"fmt"
	"mime"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	cbor "k8s.io/apimachinery/pkg/runtime/serializer/cbor/direct"
	"k8s.io/apimachinery/pkg/runtime/serializer/protobuf"
	"k8s.io/apimachinery/pkg/util/json"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
)

// Decoder reads the requests of one client, and their replies.
type Decoder struct {
	protobuf runtime.Decoder
}

// NewDecoder takes the client's scheme, since protobuf is read into Go types.
func NewDecoder(scheme *runtime.Scheme) Decoder {
	types := creator{own: scheme, meta: runtime.NewScheme()}
	utilruntime.Must(metav1.AddMetaToScheme(types.meta))
	metav1.AddToGroupVersion(types.meta, schema.GroupVersion{Version: "v1"})
	return Decoder{protobuf.NewSerializer(types, scheme)}
}

// creator also has Status and the types of metadata alone, which a client can get
// without having them in its scheme.
type creator struct{ own, meta *runtime.Scheme }

func (c creator) New(kind schema.GroupVersionKind) (runtime.Object, error) {
	if c.meta.Recognizes(kind) {
		return c.meta.New(kind)
	}
	return c.own.New(kind)
}

func (d Decoder) decode(header http.Header, data []byte) (*unstructured.Unstructured, error) {
	mediaType, _, err := mime.ParseMediaType(header.Get("Content-Type"))
	if err != nil {
		return nil, err
	}
	content := &unstructured.Unstructured{}
	switch mediaType {
	case runtime.ContentTypeJSON:
		return content, json.Unmarshal(data, &content.Object)
	case runtime.ContentTypeCBOR:
		return content, cbor.Unmarshal(data, &content.Object)
	case runtime.ContentTypeProtobuf:
		typed, _, err := d.protobuf.Decode(data, nil, nil)
		if err == nil {
			content.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
		}
		return content, err
	}
	return nil, fmt.Errorf("no codec for Content-Type %q", mediaType)
}
