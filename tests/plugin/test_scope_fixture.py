def test_a_block_is_judged_without_pytests_references(project):
    results = project.run("blocks.py", arrays="torch").results
    assert results.pop("test_leaky_cycle").startswith("LEAK  1.0 MiB on cpu, once, in a cycle")
    assert results.pop("test_leaky_when_strict").startswith("LEAK  1.0 MiB on cpu, kept by `KEPT[0]`")
    assert len(results) == 5
    assert results == dict.fromkeys(results, "")
