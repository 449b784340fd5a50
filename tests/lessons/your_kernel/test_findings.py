"""Each measured figure in the prose is worked out again from its record, and must stand there so."""


def findings(book):
    yield f"takes {book.gain('gelu_speed', 'third draft (erfc)', 'second draft (erf)'):.1f} times as long"
    (times,) = book.rows("geglu_evidence").to_dict("records")
    yield f"{times['torch, eager'] / times['geglu']:.1f} times as fast as eager torch"
    yield f"is {times['geglu'] / times['torch.compile']:.1f} times as fast as our kernel"
    assert 1 < times["torch.compile"] / times["the same with erf"] < 1.1
    yield "ours is slightly ahead"


def test_the_chapter_says_what_its_records_say(book):
    text = book.prose("your_kernel")
    assert [words for words in findings(book) if words not in text] == []
