"""Random compositions of shifts, compared with what their descriptions promise."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from zoo import ZooError
from zoo.data.splits import at_most, divide, draw, draw_for_training, support_set
from zoo_builtin.shifts.appearance import Appearance
from zoo_builtin.shifts.batches import Batches
from zoo_builtin.shifts.class_shift import ClassShift
from zoo_builtin.shifts.compose import Compose
from zoo_builtin.shifts.domain import Domain
from zoo_builtin.shifts.gradual import Gradual
from zoo_builtin.shifts.iid import Iid
from zoo_builtin.shifts.leave_domain_out import LeaveDomainOut
from zoo_builtin.shifts.mixed import Mixed
from zoo_builtin.shifts.published import Published
from zoo_builtin.shifts.sequence import Sequence
from zoo_builtin.shifts.single_domain import SingleDomain
from zoo_unit_surprise.shifts.new_classes import NewClasses
from zoo_unit_surprise.shifts.unseen_classes import UnseenClasses

CLASSES = 6
PER_CLASS = {"art": 60, "photo": 240, "sketch": 90}
BY_CLASS = ClassShift(tasks=CLASSES)
ART, SKETCH = Domain(folder="art"), Domain(folder="sketch")


class Mark(Appearance):
    """Adds `severity` grey levels, so that a pixel tells which shifts an image had."""

    severity: int = 1

    def alter(self, images, generator):
        return images + self.severity / 255


def compose(*shifts):
    return Compose(shifts=shifts)


def marks(stream):
    return (stream._images.read(np.arange(len(stream)))[:, 0, 0, 0] * 255).round().int().numpy()


def runs(values):
    return 1 + np.count_nonzero(values[1:] != values[:-1])


@pytest.fixture(scope="module")
def parts_of(make_split):
    domains = np.repeat(list(PER_CLASS), [CLASSES * count for count in PER_CLASS.values()])
    split = make_split({"class": np.arange(len(domains)) % CLASSES})

    def parts_of(holdout, reserved=None, **tags):
        data = replace(split._data, tags={"domain": domains, **tags}, reserved=reserved)
        return divide(data, split._images.pixels, holdout)

    parts_of.domains = domains
    return parts_of


@pytest.fixture(scope="module")
def test_part(parts_of):
    return parts_of(SingleDomain(domain="photo")).test


def random_case(rng, sources):
    """A sequence or a mixture, with an ordering, a mark and sources of images at random places."""
    count = int(rng.integers(1, 4))
    form = rng.choice(["all", "divided", "mixed"])
    passes = 1 if form == "mixed" else int(rng.integers(1, 3))
    source_inside, ordering = rng.random() < 0.5, rng.choice(["none", "before", "inside", "after"])
    picks = (
        rng.integers(len(sources), size=count)
        if source_inside
        else [rng.integers(len(sources))] * count
    )
    picked = [sources[pick] for pick in picks]
    children = []
    for number, source in enumerate(picked):
        steps = [Mark(severity=2**number)]
        if source_inside and source:
            steps.append(source)
        if ordering == "inside":
            steps.append(BY_CLASS)
        children.append(compose(*rng.permutation(steps)))
    if form == "mixed":
        steps = [Mixed(shifts=tuple(children))]
    else:
        steps = [Sequence(shifts=tuple(children), images=form, passes=passes)]
    steps = {"before": [BY_CLASS, *steps], "after": [*steps, BY_CLASS]}.get(ordering, steps)
    for step in (Mark(severity=16), None if source_inside else picked[0]):
        if step:
            steps.insert(rng.integers(len(steps) + 1), step)
    if rng.random() < 0.3 and len(steps) > 2:
        steps = [steps[0], compose(*steps[1:])]
    is_refused = (
        (form, ordering) == ("divided", "before") and count > 1 and source_inside and any(picked)
    )
    return compose(*steps), picked, form, passes, ordering, is_refused


@pytest.mark.parametrize("kind", ["domains", "classes"])
def test_a_random_composition_gives_the_stream_that_it_describes(parts_of, kind):
    rng = np.random.default_rng(0)
    if kind == "domains":
        parts, sources = parts_of(SingleDomain(domain="photo", test=0.6)), [None, ART, SKETCH]
    else:
        parts, sources = parts_of(UnseenClasses(seen=3)), [None, NewClasses()]
    test, reserved = parts.test, parts.test.reserved
    pools = {None: test.ids}
    for source in sources[1:]:
        own = reserved.tags["domain"] == source.folder if kind == "domains" else slice(None)
        pools[source] = reserved.ids[own]
    test_ids = {*test.ids, *reserved.ids}

    for case in range(60):
        shift, picked, form, passes, ordering, is_refused = random_case(rng, sources)
        if is_refused:
            with pytest.raises(ZooError, match="ordered stream cannot be divided"):
                draw(test, shift, case)
            continue
        stream = draw(test, shift, case)
        ids, labels, mark = stream.ids, stream.labels["class"], marks(stream) - 16
        assert set(mark) == {2**number for number in range(len(picked))}, shift

        # How often each image comes.
        shares = 1 if form == "all" else len(picked)
        for number, source in enumerate(picked):
            own = ids[mark == 2**number]
            assert set(own) <= set(pools[source]), shift
            assert len(own) / passes == pytest.approx(len(pools[source]) / shares, abs=0.99), shift
        most = {
            source: passes * (picked.count(source) if form == "all" else 1) for source in picked
        }
        for source, times in most.items():
            counts = Counter(ids[np.isin(ids, pools[source])])
            assert max(counts.values()) <= times, shift
            if form == "all" or set(picked) == {source}:
                assert counts == dict.fromkeys(pools[source], times), shift

        # In what order.
        if ordering == "after" or (form, ordering) == ("mixed", "before"):
            assert runs(labels) == len(set(labels)), shift
        elif form == "mixed":
            assert len(picked) == 1 or runs(mark) > len(ids) / 5, shift
            for own in (labels[mark == value] for value in set(mark)):
                assert (runs(own) == len(set(own))) == (ordering == "inside"), shift
        else:
            for own in np.split(np.arange(len(ids)), passes):
                assert runs(mark[own]) == len(picked) and (np.diff(mark[own]) >= 0).all(), shift
                for segment in (labels[own][mark[own] == value] for value in set(mark)):
                    assert (runs(segment) == len(set(segment))) == (ordering != "none"), shift
            assert passes == 1 or not np.array_equal(*np.split(ids, 2)), shift

        # What reaches a support set, and training.
        assert not test_ids & set(support_set(draw(parts.train, shift, case), 1, case).ids), shift
        if any(picked):
            with pytest.raises(ZooError, match="kept from training"):
                draw_for_training(parts.train, shift, case)
        else:
            assert set(draw_for_training(parts.train, shift, case).ids) == set(parts.train.ids)


def test_gradual_divides_and_keeps_the_order_of_a_domain_named_after_it(test_part):
    gradual = Gradual(shifts=(Mark(),), images="divided")
    stream = draw(test_part, compose(BY_CLASS, gradual, ART), 0)
    assert runs(stream.labels["class"]) == CLASSES and set(stream.tags["domain"]) == {"art"}
    assert marks(stream).tolist() == np.repeat([1, 2, 3, 4, 5, 4, 3, 2, 1], 32).tolist()


def test_mixed_keeps_a_sequence_before_it_and_takes_iid_as_clean(test_part):
    sequence = Sequence(shifts=(Mark(severity=2), Mark(severity=4)))
    plain = draw(test_part, sequence, 0)
    stream = draw(test_part, compose(sequence, Mixed(shifts=(Iid(), Mark()))), 0)
    assert np.array_equal(stream.ids, plain.ids)
    assert Counter(marks(stream) - marks(plain)) == {0: len(test_part), 1: len(test_part)}


def test_passes_inside_a_share_keep_to_its_images(test_part):
    twice = compose(BY_CLASS, Sequence(shifts=(Mark(),), passes=2))
    stream = draw(test_part, Sequence(shifts=(twice, Iid()), images="divided"), 0)
    first, second, rest = np.split(stream.ids, 3)
    assert set(first) == set(second) == set(test_part.ids) - set(rest)


def test_shares_of_overlapping_domains_repeat_no_image(test_part):
    for seed in range(8):
        ids = draw(test_part, Sequence(shifts=(Domain(), ART), images="divided"), seed).ids
        assert len(set(ids)) == len(ids) == pytest.approx(720 / 2 + 288 / 2, abs=20)


def test_new_classes_come_in_a_domain_and_in_order(parts_of):
    test = parts_of(UnseenClasses(seen=3), reserved=parts_of.domains != "photo").test
    stream = draw(test, compose(BY_CLASS, ART, NewClasses()), 0)
    assert set(stream.labels["class"]) == {3, 4, 5} and runs(stream.labels["class"]) == 3
    assert set(stream.tags["domain"]) == {"art"}


@pytest.mark.parametrize(
    ("shift", "cause"),
    [
        (Domain(folder="Photo"), "Training got the domain 'photo'"),
        (Domain(folder="clay"), "Choose from: art, sketch"),
        (compose(ART, SKETCH), "already brought in"),
        (Sequence(shifts=(Mark(),) * 200, images="divided"), "too few images"),
        (Sequence(shifts=(Batches(), Mark())), "one batch size"),
        (compose(BY_CLASS, Mixed(shifts=(BY_CLASS, Mark()))), "either before it or inside it"),
        (compose(BY_CLASS, Mixed(shifts=(compose(ART, BY_CLASS), SKETCH))), "either before it"),
    ],
)
def test_what_cannot_be_honoured_is_refused(test_part, shift, cause):
    with pytest.raises(ZooError, match=cause):
        draw(test_part, shift, 0)


@pytest.mark.parametrize("holdout", [Published(), UnseenClasses(seen=3)])
@pytest.mark.parametrize("shift", [Domain(), ART])
def test_a_domain_that_training_got_is_no_shift_but_for_a_smoke_run(parts_of, holdout, shift):
    test = parts_of(holdout).test
    with pytest.raises(ZooError, match="leave_domain_out or single_domain"):
        draw(test, shift, 0)
    assert set(draw(test, shift.for_smoke(), 0).ids) == set(test.ids)


def test_a_published_test_part_may_have_a_domain_of_its_own(parts_of):
    domains = parts_of.domains
    is_test = (domains == "art") | (np.arange(len(domains)) % 7 == 0) & (domains == "photo")
    test = parts_of(Published(), part=np.where(is_test, "test", "train")).test
    for shift in (Domain(), ART):
        assert sorted(draw(test, shift, 0).ids) == np.flatnonzero(domains == "art").tolist()


def test_a_domain_keeps_the_classes_that_a_small_sample_of_the_source_lacks(test_part):
    few = replace(at_most(test_part, 2), reserved=test_part.reserved)
    assert set(draw(few, ART, 0).labels["class"]) == set(range(CLASSES))


@pytest.mark.parametrize("source", PER_CLASS)
def test_single_domain_trains_on_one_and_divides_each_other_by_itself(parts_of, source):
    holdout = SingleDomain(domain=source.upper())
    parts = vars(parts_of(holdout)).values()
    assert all(set(part.tags["domain"]) == {source} for part in parts)
    for target in PER_CLASS:
        shift = compose(Mark(), Domain(folder=target))
        assert shift.applies_to(holdout) == (target != source)
        assert shift.applies_to(LeaveDomainOut(domain=source)) == (target == source)
        if target != source:
            counts = [set(np.bincount(draw(part, shift).labels["class"])) for part in parts]
            assert counts == [{PER_CLASS[target] * tenths // 10} for tenths in (1, 1, 8)]


def test_single_domain_has_all_three_parts_with_five_images_a_class(make_split):
    split = make_split({"class": np.arange(45) % 3, "attribute": np.arange(45) // 15})
    parts = divide(split._data, split._images.pixels, SingleDomain().for_smoke())
    assert [len(part) for part in vars(parts).values()] == [9, 3, 3]
    assert [len(draw(part, Domain(folder="0"))) for part in vars(parts).values()] == [6, 6, 3]
