def test_two_people_editing_a_contract_at_once_keep_each_others_terms(lab, visitor):
    leader, path = visitor("leader"), "/clusters/h100/contract/edit/"
    send = leader.open(path)
    visitor("admin").edit(path, notice_s="2 min", reason="r")
    assert "is now “2 min”" in send(notice_s="10 min", reason="r")
    assert "with <strong>2 min</strong> notice" in send(debug_gpus=4, reason="r")
