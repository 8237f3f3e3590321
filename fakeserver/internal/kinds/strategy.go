package kinds

// Strategy has the rules in which kinds differ. Its zero value describes a
// ConfigMap. The rules are those of kube-apiserver 1.34.
type Strategy struct {
	Generation Generation
	// NeedsVersion is true if an update must give a resourceVersion.
	NeedsVersion bool
	// CreatesOnUpdate is true if an update of a missing object creates it.
	CreatesOnUpdate bool
	// CreatesWithStatus is true if a creation may set the status.
	CreatesWithStatus bool
	// StatusIgnores lists the fields of the metadata that a write to the status
	// cannot change.
	StatusIgnores []string
	// OrphansByDefault is true if a deletion with no policy keeps the dependents.
	OrphansByDefault bool
	// ReturnsDeleted is true if a deletion answers with the object, and not with a Status.
	ReturnsDeleted bool

	otherSubresources []string
}

// Generation says how a kind counts its generations.
type Generation struct {
	// StartsAtOne is true if a creation sets the generation.
	StartsAtOne bool
	// FollowsSpec is true if a change outside the metadata and status raises it.
	FollowsSpec bool
	// AlsoFollows names a field of the metadata whose change raises it too.
	AlsoFollows string
}

var (
	counted = Generation{StartsAtOne: true, FollowsSpec: true}

	userMetadata = []string{"labels", "annotations", "finalizers", "ownerReferences"}
	allMetadata  = append([]string{"uid", "generateName", "deletionTimestamp"}, userMetadata...)

	customStrategy = Strategy{Generation: counted, NeedsVersion: true, StatusIgnores: allMetadata}
)

// strategies has each built-in resource whose Strategy is not the zero value.
var strategies = map[string]Strategy{
	"apiservices":                       {NeedsVersion: true, StatusIgnores: userMetadata},
	"certificatesigningrequests":        {otherSubresources: []string{"approval"}},
	"clusterrolebindings":               {CreatesOnUpdate: true},
	"clusterroles":                      {CreatesOnUpdate: true},
	"clustertrustbundles":               {NeedsVersion: true},
	"cronjobs":                          {Generation: counted},
	"csidrivers":                        {Generation: Generation{FollowsSpec: true}, NeedsVersion: true, ReturnsDeleted: true},
	"csinodes":                          {NeedsVersion: true, ReturnsDeleted: true},
	"csistoragecapacities":              {NeedsVersion: true},
	"customresourcedefinitions":         {Generation: counted, NeedsVersion: true, StatusIgnores: userMetadata},
	"daemonsets":                        {Generation: counted},
	"deployments":                       {Generation: Generation{true, true, "annotations"}, StatusIgnores: []string{"labels"}},
	"deviceclasses":                     {Generation: counted, ReturnsDeleted: true},
	"devicetaintrules":                  {Generation: counted, ReturnsDeleted: true},
	"endpoints":                         {CreatesOnUpdate: true},
	"endpointslices":                    {Generation: Generation{true, true, "labels"}},
	"events":                            {CreatesOnUpdate: true},
	"flowschemas":                       {Generation: counted, StatusIgnores: allMetadata},
	"ingressclasses":                    {Generation: counted},
	"ingresses":                         {Generation: counted},
	"jobs":                              {Generation: counted, OrphansByDefault: true},
	"leasecandidates":                   {NeedsVersion: true, CreatesOnUpdate: true},
	"leases":                            {NeedsVersion: true, CreatesOnUpdate: true},
	"limitranges":                       {CreatesOnUpdate: true},
	"mutatingadmissionpolicies":         {Generation: counted, NeedsVersion: true},
	"mutatingadmissionpolicybindings":   {Generation: counted, NeedsVersion: true},
	"mutatingwebhookconfigurations":     {Generation: counted, NeedsVersion: true},
	"namespaces":                        {ReturnsDeleted: true, otherSubresources: []string{"finalize"}},
	"networkpolicies":                   {Generation: counted},
	"nodes":                             {CreatesWithStatus: true},
	"persistentvolumeclaims":            {ReturnsDeleted: true},
	"persistentvolumes":                 {ReturnsDeleted: true},
	"podcertificaterequests":            {NeedsVersion: true, StatusIgnores: userMetadata},
	"poddisruptionbudgets":              {Generation: counted, NeedsVersion: true},
	"pods":                              {Generation: counted, StatusIgnores: []string{"ownerReferences", "deletionTimestamp"}, ReturnsDeleted: true, otherSubresources: []string{"binding", "eviction"}},
	"podtemplates":                      {Generation: counted, ReturnsDeleted: true},
	"priorityclasses":                   {Generation: Generation{StartsAtOne: true}},
	"prioritylevelconfigurations":       {Generation: counted, StatusIgnores: allMetadata},
	"replicasets":                       {Generation: counted},
	"replicationcontrollers":            {Generation: counted, OrphansByDefault: true},
	"resourceclaims":                    {StatusIgnores: userMetadata, ReturnsDeleted: true},
	"resourceclaimtemplates":            {ReturnsDeleted: true},
	"resourcequotas":                    {ReturnsDeleted: true},
	"resourceslices":                    {Generation: counted, ReturnsDeleted: true},
	"rolebindings":                      {CreatesOnUpdate: true},
	"roles":                             {CreatesOnUpdate: true},
	"runtimeclasses":                    {NeedsVersion: true, CreatesOnUpdate: true},
	"serviceaccounts":                   {ReturnsDeleted: true},
	"servicecidrs":                      {StatusIgnores: userMetadata},
	"services":                          {CreatesOnUpdate: true, ReturnsDeleted: true},
	"statefulsets":                      {Generation: counted},
	"storageclasses":                    {ReturnsDeleted: true},
	"storageversionmigrations":          {NeedsVersion: true, StatusIgnores: userMetadata},
	"storageversions":                   {NeedsVersion: true, StatusIgnores: userMetadata},
	"validatingadmissionpolicies":       {Generation: counted, NeedsVersion: true, StatusIgnores: userMetadata},
	"validatingadmissionpolicybindings": {Generation: counted, NeedsVersion: true},
	"validatingwebhookconfigurations":   {Generation: counted, NeedsVersion: true},
	"volumeattachments":                 {NeedsVersion: true, StatusIgnores: userMetadata, ReturnsDeleted: true},
	"volumeattributesclasses":           {ReturnsDeleted: true},
}
