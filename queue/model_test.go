package queue_test

import (
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	corev1 "k8s.io/api/core/v1"

	"github.com/ctrlsync/ctrlsync/internal/test/testkit"
	"github.com/ctrlsync/ctrlsync/queue"
)

// With a whole number of seconds for each turn, all of the model's times are whole.
const modelRetryRate = 0.5

// model is the Queue's contract, written the slow and plain way. A bool beside
// a key says whether it is urgent.
type model struct {
	dropTimers, budgeted, paused bool
	groupOf                      func(string) string

	wanted, syncing map[string]bool
	ready           map[bool][][]string // Each lane is its groups in turn, each with its keys.
	passed          int
	holds           map[string]int
	cancelAtSync    map[string]bool
	timers          []modelTimer

	failing         []string // These are in the order in which they began to fail.
	due             []modelTimer
	granted, onTurn map[string]bool
	recoveredAt     map[string]time.Time
	turns           float64
	newestsTurn     bool
}

type modelTimer struct {
	key, purpose string
	due          time.Time
	urgent       bool
}

func (m *model) isReady(key string) bool {
	return slices.Contains(slices.Concat(slices.Concat(m.ready[true], m.ready[false])...), key)
}

func (m *model) len() int { return len(slices.Concat(slices.Concat(m.ready[true], m.ready[false])...)) }

func (m *model) leaveLane(key string) {
	for urgent, groups := range m.ready {
		for i := range groups {
			groups[i] = slices.DeleteFunc(groups[i], func(k string) bool { return k == key })
		}
		m.ready[urgent] = slices.DeleteFunc(groups, func(keys []string) bool { return len(keys) == 0 })
	}
}

func (m *model) place(key string) {
	urgent, wanted := m.wanted[key]
	_, syncing := m.syncing[key]
	switch {
	case !wanted || syncing || m.holds[key] > 0 || slices.ContainsFunc(m.timers, timerOf(key, "open write")):
		m.leaveLane(key)
	case !m.isReady(key):
		i := slices.IndexFunc(m.ready[urgent], func(keys []string) bool { return m.groupOf(keys[0]) == m.groupOf(key) })
		if i < 0 {
			m.ready[urgent] = append(m.ready[urgent], []string{key})
		} else {
			m.ready[urgent][i] = append(m.ready[urgent][i], key)
		}
	}
}

func (m *model) want(key string, urgent bool) {
	if urgent && !m.wanted[key] {
		m.leaveLane(key)
	}
	m.wanted[key] = m.wanted[key] || urgent
	m.place(key)
}

func timerOf(key, purpose string) func(modelTimer) bool {
	return func(t modelTimer) bool { return t.key == key && t.purpose == purpose }
}

func takeTimer(timers *[]modelTimer, key, purpose string) (modelTimer, bool) {
	i := slices.IndexFunc(*timers, timerOf(key, purpose))
	if i < 0 {
		return modelTimer{}, false
	}
	taken := (*timers)[i]
	*timers = slices.Delete(*timers, i, i+1)
	return taken, true
}

func (m *model) setTimer(timer modelTimer) {
	if i := slices.IndexFunc(m.timers, timerOf(timer.key, timer.purpose)); i >= 0 {
		timer.urgent = timer.urgent || m.timers[i].urgent
		if m.timers[i].urgent = timer.urgent; !timer.due.Before(m.timers[i].due) {
			return
		}
		m.timers = slices.Delete(m.timers, i, i+1)
	}
	m.timers = append(m.timers, timer)
}

func (m *model) withdrawRetry(key string) bool {
	_, backingOff := takeTimer(&m.timers, key, "retry")
	_, due := takeTimer(&m.due, key, "retry")
	return backingOff || due
}

func (m *model) hasUrgentDelay(key string) bool {
	return slices.ContainsFunc(slices.Concat(m.timers, m.due), func(t modelTimer) bool { return t.key == key && t.urgent })
}

func (m *model) cancel(key string) bool {
	m.cancelAtSync[key] = false
	_, delayed := takeTimer(&m.timers, key, "delay")
	return m.withdrawRetry(key) || delayed
}

func (m *model) add(key string, d time.Duration, urgent bool) {
	if d > 0 {
		m.setTimer(modelTimer{key, "delay", time.Now().Add(d), urgent})
		return
	}
	if m.dropTimers && !urgent && m.hasUrgentDelay(key) {
		m.cancelAtSync[key] = true
	} else if m.dropTimers {
		m.cancel(key)
	}
	m.want(key, urgent)
}

func (m *model) retry(key string, d time.Duration) {
	urgent, syncing := m.syncing[key]
	if !m.budgeted || !slices.Contains(m.failing, key) {
		if m.budgeted {
			m.failing = append(m.failing, key)
		}
		m.add(key, d, urgent)
		return
	}
	if syncing {
		m.withdrawRetry(key)
	}
	if !slices.ContainsFunc(slices.Concat(m.timers, m.due), timerOf(key, "retry")) {
		m.setTimer(modelTimer{key, "retry", time.Now().Add(d), urgent})
	}
}

func (m *model) grant() {
	next := m.due[0]
	if m.newestsTurn {
		next = slices.MaxFunc(m.due, func(a, b modelTimer) int { return slices.Index(m.failing, a.key) - slices.Index(m.failing, b.key) })
	}
	m.newestsTurn = !m.newestsTurn
	m.withdrawRetry(next.key)
	m.granted[next.key] = true
	m.want(next.key, next.urgent)
}

func (m *model) giveTurns() {
	for ; !m.paused && len(m.due) > 0 && m.turns >= 1; m.turns-- {
		m.grant()
	}
}

func (m *model) forget(key string) {
	if t, ok := takeTimer(&m.timers, key, "retry"); ok {
		m.setTimer(modelTimer{key, "delay", t.due, t.urgent})
	}
	if t, ok := takeTimer(&m.due, key, "retry"); ok {
		m.want(key, t.urgent)
	}
	m.failing = slices.DeleteFunc(m.failing, func(k string) bool { return k == key })
	if m.onTurn[key] && time.Since(m.recoveredAt[key]) >= 5*time.Minute {
		m.recoveredAt[key] = time.Now()
		for i := 0; i < 10 && len(m.due) > 0; i++ {
			m.grant()
		}
	}
	m.onTurn[key], m.granted[key] = false, false
}

func (m *model) passSecond() {
	m.turns = min(m.turns+modelRetryRate, 10*modelRetryRate)
	slices.SortStableFunc(m.timers, func(a, b modelTimer) int { return a.due.Compare(b.due) })
	for len(m.timers) > 0 && !m.timers[0].due.After(time.Now()) {
		t := m.timers[0]
		m.timers = m.timers[1:]
		switch t.purpose {
		case "delay":
			m.want(t.key, t.urgent)
		case "retry":
			m.due = append(m.due, t)
		default:
			m.place(t.key)
		}
	}
}

func (m *model) get() string {
	urgent := len(m.ready[true]) > 0 && (len(m.ready[false]) == 0 || m.passed < 9)
	if m.passed++; !urgent || len(m.ready[false]) == 0 {
		m.passed = 0
	}
	groups := m.ready[urgent]
	key := groups[0][0]
	m.ready[urgent] = append(groups[1:], groups[0])
	m.leaveLane(key)
	delete(m.wanted, key)
	urgent = m.cancelAtSync[key] && m.cancel(key) || urgent
	m.syncing[key], m.onTurn[key], m.granted[key] = urgent, m.granted[key], false
	takeTimer(&m.due, key, "retry")
	return key
}

func (m *model) done(key string) {
	delete(m.syncing, key)
	m.onTurn[key] = false
	m.place(key)
}

func TestQueueFollowsTheModel(t *testing.T) {
	for seed := range uint64(48) {
		synctest.Test(t, func(t *testing.T) { followModel(t, seed) })
	}
}

func followModel(t *testing.T, seed uint64) {
	random := rand.New(rand.NewPCG(seed, 0))
	m := &model{
		dropTimers: seed&1 != 0, budgeted: seed&2 != 0, groupOf: func(string) string { return "" }, turns: 10 * modelRetryRate,
		wanted: map[string]bool{}, syncing: map[string]bool{}, granted: map[string]bool{}, onTurn: map[string]bool{},
		ready: map[bool][][]string{}, holds: map[string]int{}, cancelAtSync: map[string]bool{}, recoveredAt: map[string]time.Time{},
	}
	cfg := queue.Config{DropTimers: m.dropTimers, CacheTimeout: time.Hour}
	if m.budgeted {
		cfg.RetryRate = modelRetryRate
	}
	var q *queue.Queue[string]
	if seed&4 != 0 {
		m.groupOf = func(key string) string { return key[len(key)-1:] }
		q = queue.NewFair(fixedLimiter(), m.groupOf, cfg)
	} else {
		q = queue.New(fixedLimiter(), cfg)
	}
	defer q.ShutDown()
	source := startSource(t)
	writes := testkit.Must(q.Track(source.informer))
	var inSync []string
	var unseen []*corev1.Pod

	for step := range 1500 {
		key, d := fmt.Sprint(random.IntN(4+int(seed))), time.Duration(random.IntN(7)-1)*time.Second
		if len(inSync) > 0 && random.IntN(2) == 0 {
			key = inSync[0]
		}
		switch op := random.IntN(32); {
		case op < 4:
			q.Add(key)
			m.add(key, 0, true)
		case op < 6:
			q.AddAfter(key, d)
			m.add(key, d, false)
		case op == 6:
			q.AddAfterInLane(key, d)
			m.add(key, d, m.syncing[key])
		case op < 11:
			q.AddRateLimited(key)
			m.retry(key, retryDelay)
		case op == 11:
			q.AddRateLimitedAfter(key, d)
			m.retry(key, max(d, retryDelay))
		case op == 12:
			q.Reschedule(key, d)
			m.cancel(key)
			m.add(key, d, false)
		case op == 13:
			require.Equal(t, m.cancel(key), q.Cancel(key), "seed %d step %d", seed, step)
		case op == 14:
			q.Forget(key)
			m.forget(key)
		case op == 15:
			if m.paused = random.IntN(4) == 0; m.paused {
				q.Pause()
			} else {
				q.Resume()
			}
		case op == 16 && d < 0:
			writes.Wrote(key, nil, io.ErrUnexpectedEOF)
			takeTimer(&m.timers, key, "open write")
			m.setTimer(modelTimer{key: key, purpose: "open write", due: time.Now().Add(5 * time.Second)})
			m.place(key)
		case op == 16:
			unseen = append(unseen, podAt(key, step+2))
			writes.Wrote(key, unseen[len(unseen)-1], nil)
			m.holds[key]++
			m.place(key)
		case op == 17 && len(unseen) > 0:
			source.send(unseen[0])
			m.holds[unseen[0].Name]--
			m.place(unseen[0].Name)
			unseen = unseen[1:]
		case op < 21:
			time.Sleep(time.Second)
			m.passSecond()
		case op < 26 && q.Len() > 0 && !m.paused:
			got, _ := q.Get()
			require.Equal(t, m.get(), got, "seed %d step %d", seed, step)
			inSync = append(inSync, got)
		case len(inSync) > 0:
			q.Done(inSync[0])
			m.done(inSync[0])
			inSync = inSync[1:]
		}
		synctest.Wait()
		m.giveTurns()
		require.Equal(t, m.len(), q.Len(), "seed %d step %d", seed, step)
	}
}
