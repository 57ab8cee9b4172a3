"""Looks for a lower placement by backtracking under a fixed capacity, with restarts.

Any placement can be pushed down until each buffer rests on another or on the ground, and then
built in order of height. So the only choice is whether a buffer lies at the lowest level that is
still open to it, or is barred from there and waits for another to be placed beneath it.
"""

cimport cython
from libc.math cimport sqrt
from libc.stdint cimport INT64_MAX, int64_t, uint64_t

from mgbcore._ext.placement.lifetimes cimport Buffer, Lifetimes, Tables

cdef enum:
    NOT_BARRED = -1
    NO_BUFFER = -1
    ROUNDS_PER_BUFFER = 40  # stops the search early on a small input that cannot meet its bound
    MAX_TRAIL_LENGTH = 1 << 21

cdef int64_t PLACED = INT64_MAX

cdef struct Span:
    Py_ssize_t first, end

cdef struct Change:
    int64_t* cell
    int64_t before

cdef struct Choice:
    Py_ssize_t buffer
    Py_ssize_t trail_length  # before the choice
    bint is_barred
    Span conflict  # the slices to blame for barring it


def search_lower(Lifetimes lifetimes not None, int64_t budget):
    """Spends about `budget` visits to a buffer or a slice, so every run gives the same answer."""
    if lifetimes.size == lifetimes.lower_bound:
        return
    cdef Search search = Search.__new__(Search, lifetimes, budget)
    with nogil:
        search.run()


@cython.final
@cython.internal
cdef class Search:
    cdef Lifetimes lifetimes
    cdef Tables tables
    cdef const Buffer* buffers
    cdef int64_t budget, capacity
    cdef uint64_t random_state
    # Drawn anew for each attempt, because no one setting suits every input.
    cdef double edge_weight, top_weight
    cdef bint fills_tightest_first
    # By buffer.
    cdef int64_t* offsets
    cdef int64_t* lowest  # no lower offset is open to it; PLACED once it has one
    cdef int64_t* barred_at
    cdef double* priority
    # By slice.
    cdef Py_ssize_t* buffers_before  # how many start in an earlier slice
    cdef Py_ssize_t* crossing  # how many unplaced buffers are also in the slice before
    cdef Py_ssize_t* witness  # the last buffer seen to start low enough for the rest to fit
    cdef int64_t* unplaced_bytes
    cdef int64_t* floor
    cdef double* failures  # fades with each attempt
    # The path from the root.
    cdef Choice* choices
    cdef Change* trail
    cdef Py_ssize_t depth, max_depth, trail_length, max_trail_length
    cdef Span conflict

    def __cinit__(self, Lifetimes lifetimes not None, int64_t budget):
        cdef Py_ssize_t count = lifetimes.count, edges = lifetimes.slices + 1, index
        self.lifetimes, self.buffers, self.budget = lifetimes, lifetimes.buffers, budget
        self.max_depth = 16 * count
        self.max_trail_length = min(2 * count * (count + 16), budget // 4, MAX_TRAIL_LENGTH)
        self.tables = Tables.__new__(Tables)
        self.offsets = <int64_t*>self.tables.zeroed(count, sizeof(int64_t))
        self.lowest = <int64_t*>self.tables.zeroed(count, sizeof(int64_t))
        self.barred_at = <int64_t*>self.tables.zeroed(count, sizeof(int64_t))
        self.priority = <double*>self.tables.zeroed(count, sizeof(double))
        self.buffers_before = <Py_ssize_t*>self.tables.zeroed(edges, sizeof(Py_ssize_t))
        self.crossing = <Py_ssize_t*>self.tables.zeroed(edges, sizeof(Py_ssize_t))
        self.witness = <Py_ssize_t*>self.tables.zeroed(edges, sizeof(Py_ssize_t))
        self.unplaced_bytes = <int64_t*>self.tables.zeroed(edges, sizeof(int64_t))
        self.floor = <int64_t*>self.tables.zeroed(edges, sizeof(int64_t))
        self.failures = <double*>self.tables.zeroed(edges, sizeof(double))
        self.choices = <Choice*>self.tables.zeroed(self.max_depth, sizeof(Choice))
        self.trail = <Change*>self.tables.zeroed(self.max_trail_length, sizeof(Change))
        # Some buffer starts in every slice, and some buffer ends after it.
        for index in range(count):
            self.barred_at[index] = NOT_BARRED
            self.buffers_before[self.buffers[index].first + 1] = index + 1
            self.witness[self.buffers[index].first] = index
            self.crossing[self.buffers[index].first + 1] += 1
            self.crossing[self.buffers[index].end] -= 1
        for index in range(lifetimes.slices):
            self.crossing[index + 1] += self.crossing[index]
            self.unplaced_bytes[index] = lifetimes.load[index]

    cdef void run(self) noexcept nogil:
        """Each round picks a capacity, and makes one attempt on every part that exceeds it."""
        cdef int64_t gap, size
        cdef Py_ssize_t round_number
        cdef Span part
        cdef bint attempted
        for round_number in range(ROUNDS_PER_BUFFER * self.lifetimes.count):
            gap = self.lifetimes.size - self.lifetimes.lower_bound
            if gap == 0:
                return
            self.capacity = self.lifetimes.lower_bound
            if round_number % 2:
                self.capacity = self.lifetimes.size - 1 - <int64_t>(gap * self.random(0.6))
            part.end = size = 0
            attempted = False
            while part.end < self.lifetimes.slices:
                part = self.part_from(part.end)
                if self.best_height(part) > self.capacity and self.can_afford(part):
                    self.attempt(part)
                    attempted = True
                size = max(size, self.best_height(part))
            self.lifetimes.size = size
            if not attempted:
                return

    cdef Span part_from(self, Py_ssize_t first) noexcept nogil:
        """The *part* that starts at this slice: the run of slices that unplaced buffers connect."""
        cdef Py_ssize_t end = first + 1
        while self.crossing[end]:
            end += 1
        return Span(first, end)

    cdef Span starting_in(self, Span part) noexcept nogil:
        """The buffers that start in these slices. Charges the budget for a pass over them."""
        cdef Span members = Span(self.buffers_before[part.first], self.buffers_before[part.end])
        self.budget -= members.end - members.first + 8
        return members

    cdef int64_t best_height(self, Span part) noexcept nogil:
        cdef Span members = self.starting_in(part)
        cdef Py_ssize_t index
        cdef int64_t height = 0
        for index in range(members.first, members.end):
            height = max(height, self.lifetimes.offsets[index] + self.buffers[index].size)
        return height

    cdef bint can_afford(self, Span part) noexcept nogil:
        """Whether the budget covers one descent, which scans all buffers for each one placed."""
        cdef Py_ssize_t count = self.buffers_before[part.end] - self.buffers_before[part.first]
        return 2 * count <= self.budget // count

    cdef void attempt(self, Span whole) noexcept nogil:
        """Keeps the offsets if the part fits, and leaves the state as it found it."""
        cdef Span members = self.starting_in(whole)
        cdef Py_ssize_t index, count = members.end - members.first
        self.draw_priorities(whole, members)
        if self.descend(whole, count, <Py_ssize_t>(count * (1.5 + self.random(4.5)))):
            for index in range(members.first, members.end):
                self.lifetimes.offsets[index] = self.offsets[index]
        while self.depth:
            self.undo_choice()

    cdef void draw_priorities(self, Span whole, Span members) noexcept nogil:
        """Gives each buffer a priority: a random blend of its lifetime and area, with noise."""
        cdef double length_weight = self.random(1)
        cdef double area_weight = self.random(2.5)
        cdef double noise = self.random(0.15), length, area
        cdef Py_ssize_t index
        self.edge_weight = self.random(0.5)
        self.top_weight = self.random(1.5)
        self.fills_tightest_first = self.random(1) < 0.75
        for index in range(whole.first, whole.end):
            self.failures[index] *= 0.9
        for index in range(members.first, members.end):
            length = self.buffers[index].end - self.buffers[index].first
            length /= whole.end - whole.first
            area = length * self.buffers[index].size / self.lifetimes.lower_bound
            self.priority[index] = (
                length_weight * sqrt(length) + area_weight * sqrt(area) + self.random(noise)
            )

    cdef bint descend(self, Span whole, Py_ssize_t count, Py_ssize_t nodes) noexcept nogil:
        """Searches depth first, leftmost part first. Returns whether all the buffers fitted."""
        cdef Py_ssize_t first
        # A choice changes at most two cells a buffer and one a slice.
        cdef Py_ssize_t trail_limit = self.max_trail_length - 3 * count
        cdef Span part
        cdef int64_t level
        while True:
            first = whole.first
            while first < whole.end and not self.unplaced_bytes[first]:
                first += 1
            if first == whole.end:
                return True
            nodes -= 1
            self.budget -= (first - whole.first) // 2
            if nodes < 0 or self.budget <= 0:
                return False
            if self.depth == self.max_depth or self.trail_length > trail_limit:
                return False
            part = self.part_from(first)
            level = self.open_level(part)
            if level != PLACED and self.may_fit(part, level):
                self.place(self.choose(part, level), part)
            elif not self.backtrack(whole):
                return False

    cdef int64_t open_level(self, Span part) noexcept nogil:
        """The lowest offset open to an unbarred buffer, or PLACED at a dead end."""
        cdef Span members = self.starting_in(part)
        cdef Py_ssize_t index, skipped = NO_BUFFER
        cdef int64_t level = PLACED, skipped_top = PLACED
        for index in range(members.first, members.end):
            if self.barred_at[index] == NOT_BARRED:
                level = min(level, self.lowest[index])
            elif self.barred_at[index] + self.buffers[index].size <= skipped_top:
                skipped, skipped_top = index, self.barred_at[index] + self.buffers[index].size
        # A barred buffer that would fit wholly beneath the level might as well lie there.
        if skipped_top <= level:
            self.conflict = slices_of(&self.buffers[skipped])
            return PLACED
        return level

    cdef bint may_fit(self, Span part, int64_t level) noexcept nogil:
        """Whether in every slice some buffer can start low enough for the rest to fit above."""
        cdef Py_ssize_t at, index, first_member = self.buffers_before[part.first]
        cdef int64_t limit
        self.budget -= part.end - part.first
        for at in range(part.first, part.end):
            limit = self.capacity - self.unplaced_bytes[at]
            if level <= limit and self.lowest[self.witness[at]] <= limit:
                continue
            for index in range(self.buffers_before[at + 1] - 1, first_member - 1, -1):
                if self.buffers[index].end > at and max(level, self.lowest[index]) <= limit:
                    self.witness[at] = index
                    self.budget -= self.buffers_before[at + 1] - index
                    break
            else:
                self.blame(at, part)
                return False
        return True

    cdef void blame(self, Py_ssize_t at, Span part) noexcept nogil:
        """Records a conflict over the lifetimes of the unplaced buffers in an overfull slice."""
        cdef Span members = self.starting_in(Span(part.first, at + 1))
        cdef Py_ssize_t index
        self.failures[at] += 1
        self.conflict = Span(at, at + 1)
        for index in range(members.first, members.end):
            if self.buffers[index].end > at and self.lowest[index] != PLACED:
                self.conflict = hull(self.conflict, slices_of(&self.buffers[index]))

    cdef Span tightest_slice(self, Span members, int64_t level) noexcept nogil:
        """The slice that can be filled at this level and has the least slack and most failures."""
        cdef Py_ssize_t index, at, seen_until = 0, tightest = 0
        cdef double tightness, most = -1, least_slack = 0.005 * self.capacity
        for index in range(members.first, members.end):
            if not self.is_open(index, level):
                continue
            for at in range(max(seen_until, self.buffers[index].first), self.buffers[index].end):
                tightness = (1 + self.failures[at]) / (
                    self.capacity - level - self.unplaced_bytes[at] + least_slack
                )
                if tightness > most:
                    tightest, most = at, tightness
            seen_until = max(seen_until, self.buffers[index].end)
        self.budget -= members.end - members.first
        return Span(tightest, tightest + 1)

    cdef inline bint is_open(self, Py_ssize_t index, int64_t level) noexcept nogil:
        return self.lowest[index] == level and self.barred_at[index] == NOT_BARRED

    cdef Py_ssize_t choose(self, Span part, int64_t level) noexcept nogil:
        """Prefers a buffer that lines up with its neighbours, as that keeps the outline flat."""
        cdef Span members = self.starting_in(part)
        cdef Span wanted = part
        cdef Py_ssize_t index, chosen = NO_BUFFER
        cdef const Buffer* buffer
        cdef double score, best_score = -1
        cdef int64_t left, right, top
        if self.fills_tightest_first:
            wanted = self.tightest_slice(members, level)
        for index in range(members.first, members.end):
            buffer = &self.buffers[index]
            if not self.is_open(index, level) or not touches(buffer, wanted):
                continue
            top = level + buffer.size
            left = self.floor[buffer.first - 1] if buffer.first > part.first else PLACED
            right = self.floor[buffer.end] if buffer.end < part.end else PLACED
            score = (
                self.priority[index]
                + self.edge_weight * (<int>(left > level) + <int>(right > level))
                + self.top_weight * (<int>(left == top) + <int>(right == top))
            )
            if score > best_score:
                chosen, best_score = index, score
        return chosen

    cdef void place(self, Py_ssize_t chosen, Span part) noexcept nogil:
        cdef const Buffer* buffer = &self.buffers[chosen]
        cdef const Buffer* rival
        cdef Span rivals = self.starting_in(Span(part.first, buffer.end))
        cdef int64_t level = self.lowest[chosen], top = level + buffer.size
        cdef Py_ssize_t index, at
        self.push_choice(chosen, False)
        self.offsets[chosen] = level
        self.change(&self.lowest[chosen], PLACED)
        self.count_unplaced(buffer, -1)
        for at in range(buffer.first, buffer.end):
            self.change(&self.floor[at], top)
        for index in range(rivals.first, rivals.end):
            rival = &self.buffers[index]
            if rival.end <= buffer.first or self.lowest[index] > top:
                continue
            if self.barred_at[index] == level and same_slices(rival, buffer):
                # The two stacked the other way up have failed already.
                self.change(&self.barred_at[index], top)
                self.change(&self.lowest[index], top + 1)
                continue
            if self.barred_at[index] != NOT_BARRED:
                self.change(&self.barred_at[index], NOT_BARRED)
            self.change(&self.lowest[index], top)

    cdef bint backtrack(self, Span whole) noexcept nogil:
        """Bars the latest placed buffer that touches the conflict, and drops the choices after it.

        The blame is a guess, which can skip a solution; the restarts make up for that.
        """
        cdef const Choice* choice
        while self.depth:
            self.undo_choice()
            choice = &self.choices[self.depth]
            if not touches(&self.buffers[choice.buffer], self.conflict):
                continue
            if not choice.is_barred:
                self.bar(choice.buffer, whole)
                return True
            self.conflict = hull(self.conflict, choice.conflict)
        return False

    cdef void bar(self, Py_ssize_t barred, Span whole) noexcept nogil:
        """Bars a buffer, and any identical one, from its level: it must rest on an unplaced one."""
        cdef const Buffer* buffer = &self.buffers[barred]
        cdef Span rivals = self.starting_in(Span(whole.first, buffer.end))
        cdef int64_t level = self.lowest[barred], lowest_top = PLACED - 1
        cdef Py_ssize_t index
        self.push_choice(barred, True)
        for index in range(rivals.first, rivals.end):
            if index != barred and self.buffers[index].end > buffer.first:
                if self.lowest[index] < lowest_top - self.buffers[index].size:
                    lowest_top = self.lowest[index] + self.buffers[index].size
        rivals = self.starting_in(Span(buffer.first, buffer.first + 1))
        for index in range(rivals.first, rivals.end):
            if self.lowest[index] == level and self.buffers[index].size == buffer.size:
                if same_slices(&self.buffers[index], buffer):
                    self.change(&self.barred_at[index], level)
                    self.change(&self.lowest[index], lowest_top)

    cdef void push_choice(self, Py_ssize_t buffer, bint is_barred) noexcept nogil:
        self.choices[self.depth] = Choice(buffer, self.trail_length, is_barred, self.conflict)
        self.depth += 1

    cdef void undo_choice(self) noexcept nogil:
        self.depth -= 1
        cdef const Choice* choice = &self.choices[self.depth]
        cdef Py_ssize_t index
        self.budget -= self.trail_length - choice.trail_length
        for index in range(self.trail_length - 1, choice.trail_length - 1, -1):
            self.trail[index].cell[0] = self.trail[index].before
        self.trail_length = choice.trail_length
        if not choice.is_barred:
            self.count_unplaced(&self.buffers[choice.buffer], 1)

    cdef inline void change(self, int64_t* cell, int64_t value) noexcept nogil:
        self.trail[self.trail_length] = Change(cell, cell[0])
        self.trail_length += 1
        cell[0] = value

    cdef void count_unplaced(self, const Buffer* buffer, int sign) noexcept nogil:
        cdef Py_ssize_t at
        self.unplaced_bytes[buffer.first] += sign * buffer.size
        for at in range(buffer.first + 1, buffer.end):
            self.unplaced_bytes[at] += sign * buffer.size
            self.crossing[at] += sign

    cdef double random(self, double limit) noexcept nogil:
        """Uniform in [0, limit), from the high bits of a linear congruential generator."""
        self.random_state = self.random_state * 6364136223846793005ULL + 1442695040888963407ULL
        return limit * (self.random_state >> 32) / 4294967296.0


cdef inline bint same_slices(const Buffer* a, const Buffer* b) noexcept nogil:
    return a.first == b.first and a.end == b.end


cdef inline Span slices_of(const Buffer* buffer) noexcept nogil:
    return Span(buffer.first, buffer.end)


cdef inline bint touches(const Buffer* buffer, Span slices) noexcept nogil:
    return buffer.first < slices.end and slices.first < buffer.end


cdef inline Span hull(Span a, Span b) noexcept nogil:
    return Span(min(a.first, b.first), max(a.end, b.end))
