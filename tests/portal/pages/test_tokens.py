from portal.auth.tokens import find_token


def test_a_token_is_shown_once_and_works_until_it_is_revoked(lab, visitor):
    researcher = visitor("researcher")
    secret = researcher.send("/tokens/", name="laptop").partition("TRANCHE_TOKEN=")[2].split()[0]
    assert secret not in researcher.read("/tokens/")
    researcher.send(f"/tokens/{find_token(secret).pk}/revoke/")
    assert find_token(secret) is None
