from vero.records.ids import kind_of


def test_an_id_names_a_kind_of_job_and_a_commit_names_none():
    kinds = {"e12": "experiment", " C3 ": "campaign", "c12345": "campaign", "s1234567": "study"}
    assert {name: kind_of(name) for name in kinds} == kinds
    assert not any(map(kind_of, ("c123456", "e1234567", "cafe", "c", "12", "", "the ablation of c1")))
