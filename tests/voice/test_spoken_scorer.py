import pytest
from hypothesis import given
from hypothesis import strategies as st

from vero.records.suite import ScorerSpec, Task
from vero.scoring.registry import make_scorer
from vero.scoring.spoken_words import words_of

SCORER = make_scorer(ScorerSpec(kind="spoken"))
CASES = [
    # The question, its accepted answers, replies that pass, and replies that fail.
    (
        "What is 11 times 8?",
        "88",
        "88|Eighty-eight.|It's eighty eight|11 times 8 is 88.|**88**|88.0|88, not 87|Not 87. It is 88.|Maybe 88",
        "87 or 88|88 or 87|eighty-seven or eighty-eight|87, 88|87 88|87 to 88|87-88|188|8.8|88.5|-88|88 thousand"
        "|It is not 88|It isn't 88.|88. Or maybe 87.|between 87 and 88|more than 88|88, no wait, 87|88 and a half"
        "|87, maybe 88|It could be 87 or it could be 88|88 is wrong|88%|88/2",
    ),
    ("What is 9 less 4?", "5", "five|9 minus 4 is 5|9 - 4 = 5", "-5|−5|minus five|negative 5|It is minus 5|.5|0.5|15"),
    ("What is 4 less 9?", "-5", "-5|minus five|Negative five.|4 minus 9 is minus 5", "5|five|10 minus 5"),
    ("How old is Ida in 4 years?", "22", "She will be twenty-two in 4 years.|22 years old", "22 in 5 years|22 days"),
    ("All but 9 goats left. How many stay?", "9", "9 goats|All but 9", "All but 9 goats left. How many stay?"),
    ("How many came?", "36000", "36,000|thirty-six thousand", "36|360,000"),
    ("How many liters?", "2.5", "two point five|2.50 litres|two and a half liters", "25|2|2.5 grams"),
    ("How long?", "60|60 minutes|1 hour", "60 minutes, or 1 hour|one hour|sixty", "60 hours|1|60 or 30 minutes"),
    ("What is the change?", "8|8 dollars", "$8|$8.00|eight dollars", "-$8|$8.50|8 cents"),
    ("When?", "4:05 pm|16:05", "4:05 PM|four oh five p.m.|At 4:05.|16:05", "4:05 am|4:50 pm|4 pm"),
    ("When?", "6:00 pm", "six pm|At 6 o'clock.", "6 am|6:30 pm"),
    (
        "What is the capital of Canada?",
        "Ottawa",
        "ottawa|Ottawa, the capital of Canada|The capital of Canada is Ottawa.|Ottawa, Ontario|Ottawa, not Toronto",
        "Toronto or Ottawa|Ottawa or Toronto|Not Ottawa|Ottawa is not the capital|Ottawan|Ottawa, maybe Toronto"
        "|Toronto, Ottawa, Montreal|It is Toronto, not Ottawa.",
    ),
    ("Say 'hum' three times.", "hum hum hum", "Hum, hum, hum.|Sure: hum hum hum", "hum hum|hum hum hum hum"),
    ("Count down from 4 to 2.", "4 3 2", "four, three, two|4, 3, and 2", "2 3 4|5 4 3 2|4 3 2 1|432|4 3"),
    ("Name the first three letters.", "a b c", "A, B, C.|a b and c", "b c|a b c d"),
    ("Which is a fruit: nail, pear, brick?", "pear", "Pear.|A pear is a fruit.", "nail, pear, brick|nail pear brick"),
    (
        "What is 17 times 6, minus 14?",
        "88",
        "$88$|It is 88 (102 - 14).|88, because 102 less 14 leaves that|88! Do you have another one?|88 instead of 87",
        "Is it 88? No.|It's 87. 88 is too high.|88 squared|14, 88|$-88$|below 88",
    ),
    ("A box holds 6. How many for 44 mugs?", "8", "You need 8 boxes to pack 44 mugs.", "8 boxes hold 48, so 44"),
    ("What is 15 percent of 200?", "30", "30 is 15 percent of 200", "30 percent"),
    ("How many girls?", "1", "Just one.", "No one knows"),
    ("When?", "3:15 pm", "quarter past three|3.15 pm|3:15 in the afternoon", "3:15 in the morning|half past three"),
    (
        "Which planet is closest to the sun?",
        "Mercury",
        "Well, okay, Mercury.|Mercury is closer than Venus.",
        "Venus is closer than Mercury.|Venus, followed by Mercury.|Mercury/Venus|Mercury and Venus",
    ),
    ("Boiling point, in Celsius?", "100", "100°C (212°F)|100 degrees, or 212 Fahrenheit", "100 degrees Fahrenheit"),
    ("How heavy?", "5.2|5.2 kg", "5.2 kilograms|5.2 kg, not 5", "5.2 g"),
    ("What is left?", "one quarter|a quarter|1/4", "one fourth|\\frac{1}{4}", "three-quarter"),
    ("What is iron's symbol?", "Fe", "F E|F-E", "F"),
    ("Which of 4, 12, 9, 15 pass 10?", "12 15", "12 and 15", "4, 12, 15|They are 9, 12, 15"),
    ("Name three months.", "May June July", "1. May\n2. June\n3. July|May, June, July, in that order", "May June"),
]  # fmt: skip


def score(question, targets, reply):
    task = Task(id="t", split="test", instruction=question, targets=targets.split("|"), digest="")
    return SCORER.compare(task, reply).score


@pytest.mark.parametrize(("question", "targets", "right", "wrong"), CASES, ids=[case[1] for case in CASES])
def test_only_a_plain_right_answer_passes(question, targets, right, wrong):
    assert [reply for reply in right.split("|") if not score(question, targets, reply)] == []
    assert [reply for reply in wrong.split("|") if score(question, targets, reply)] == []


@given(st.integers(-(10**6), 10**6), st.integers(-(10**6), 10**6))
def test_number_passes_for_itself_alone_and_never_in_a_hedge(one, other):
    assert score("Which?", str(one), f"It is {other:,}.") == (one == other)
    assert one == other or not any(score("Which?", str(n), f"{one} or {other}") for n in (one, other))


@given(st.text(max_size=60), st.text(max_size=20))
def test_any_text_gets_a_score_and_an_answer_matches_itself(reply, target):
    assert score(reply, target or "x", reply) in (0, 1)
    assert "|" in target or not target.strip() or score(reply, target, target) == 1


def test_transcript_is_compared_as_it_sounds():
    assert words_of("What's 17 times six, minus 14?") == words_of("what's seventeen times 6 minus fourteen")
