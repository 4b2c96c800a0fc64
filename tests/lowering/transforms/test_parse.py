import pytest

from xeflash_lowering.errors import CompileError
from xeflash_lowering.transforms import DecomposeSoftmax, SplitReduction, TileSoftmax, parse_passes


def test_commas_part_both_numbers_and_transformations():
    text = (
        "tile-softmax{sizes=2,3 forall}, decompose-softmax,split-reduction{factor=4 scaling=false}"
    )
    assert parse_passes(text) == [
        TileSoftmax(sizes=(2, 3), forall=True),
        DecomposeSoftmax(),
        SplitReduction(4),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "expected a transformation"),
        ("fold-reshapes,", "expected a transformation"),
        ("tile{sizes=2", "expected a transformation"),
        ("unroll", "unknown transformation 'unroll'"),
        ("tile{size=2}", "has no option 'size'"),
        ("fold-reshapes{control=1}", "it takes none"),
        ("tile{sizes=two}", "sizes must be whole numbers"),
        ("tile{sizes=2 fuse=yes}", "fuse must be true or false"),
        ("tile{sizes=-1}", "sizes must be at least 0"),
        ("tile{sizes=2 threads=2}", "either sizes or threads"),
        ("split-reduction", "needs the option factor"),
        ("split-reduction{factor=1}", "factor must be at least 2"),
    ],
)
def test_a_bad_request_says_what_is_wrong(text, message):
    with pytest.raises(CompileError, match=message):
        parse_passes(text)
