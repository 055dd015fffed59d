from portal.auth.tokens import find_token, issue_token


def test_a_token_is_shown_once_and_works_until_it_is_revoked(lab, visitor):
    researcher = visitor("researcher")
    secret = researcher.send("/tokens/", name="laptop").partition("TRANCHE_TOKEN=")[2].split()[0]
    assert secret not in researcher.read("/tokens/")
    researcher.send(f"/tokens/{find_token(secret).pk}/revoke/")
    assert find_token(secret) is None


def test_an_administrator_revokes_another_persons_token_on_their_page(lab, visitor):
    (token, secret), (_, other) = (issue_token(actor=lab.manager, name=name) for name in ("leaked", "laptop"))
    path = f"/tokens/{token.pk}/revoke/"
    visitor("leader").send(path)
    assert find_token(secret)
    page = visitor("admin").open(f"/people/{lab.manager.pk}/", path)()
    assert ("Their tokens" in page, find_token(secret), bool(find_token(other))) == (True, None, True)
