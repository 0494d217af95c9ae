package screen

// pool interns strings as ids that fit in a cell. It keeps two generations within
// its budget: when the newer fills, the older is dropped, and its ids read as
// "". The id 0 always reads as "".
type pool struct {
	budget int // in bytes

	older, newer []string
	newerIDs     map[string]uint32
	newerBytes   int
	lastID       uint32
}

// poolOverhead is about what an entry costs beyond its text.
const poolOverhead = 64

func (p *pool) add(text []byte) uint32 {
	if id, ok := p.newerIDs[string(text)]; ok {
		return id
	}
	if p.newerIDs == nil || p.newerBytes >= p.budget/2 {
		p.older, p.newer = p.newer, nil
		p.newerIDs, p.newerBytes = map[string]uint32{}, 0
	}
	entry := string(text)
	p.lastID++
	p.newer = append(p.newer, entry)
	p.newerIDs[entry] = p.lastID
	p.newerBytes += len(entry) + poolOverhead
	return p.lastID
}

func (p *pool) get(id uint32) string {
	age := int64(p.lastID - id)
	for _, generation := range [...][]string{p.newer, p.older} {
		n := int64(len(generation))
		if id != 0 && age < n {
			return generation[n-1-age]
		}
		age -= n
	}
	return ""
}
