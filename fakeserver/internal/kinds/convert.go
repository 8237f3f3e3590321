package kinds

import (
	"fmt"
	"maps"
)

// eventFields maps the fields of a core Event to their names in events.k8s.io.
var eventFields = map[string]string{
	"involvedObject": "regarding", "message": "note", "reportingComponent": "reportingController", "source": "deprecatedSource",
	"count": "deprecatedCount", "firstTimestamp": "deprecatedFirstTimestamp", "lastTimestamp": "deprecatedLastTimestamp",
}

// Convert returns the content of an object of another version, ready for Decode.
// The fields keep their names, except in an Event. It fails if one of them would
// be lost, and a real server would have converted it by code that is not here.
func (k *Kind) Convert(from *Kind, content map[string]any) (map[string]any, error) {
	content = maps.Clone(content)
	if k.Resource.Group != from.Resource.Group {
		for before, after := range eventFields {
			if k.Resource.Group == "" {
				before, after = after, before
			}
			if value, ok := content[before]; ok {
				content[after] = value
				delete(content, before)
			}
		}
	}
	if k.Resource != from.Resource && (!k.Custom || k.needsWebhook) {
		if err := k.CheckFields(content); err != nil {
			return nil, fmt.Errorf("converting %s from %s to %s, whose fields differ (%w)", k.Resource.Resource, from.Resource.GroupVersion(), k.Resource.GroupVersion(), err)
		}
	}
	return content, nil
}
