"""Changes to the shop, for histories that are mined."""


def shout(repo, message="Add shout, which prints a name in capitals with an exclamation mark", **when):
    repo.append("shop/text.py", 'def shout(name, marks=1):\n    return name.strip().upper() + "!" * marks\n')
    test = 'from shop.text import shout\n\n\ndef test_shout():\n    assert shout(" pear") == "PEAR!"\n'
    return repo.write({"tests/test_shout.py": test}).commit(message, **when)


def article(repo, message="Leave the article an out of slugs, as a and the already are", **when):
    repo.replace("shop/text.py", '("a", "the")', '("a", "an", "the")')
    test = 'def test_an():\n    assert slug("An apple") == "apple"\n'
    return repo.append("tests/test_text.py", test).commit(message, **when)


def free(repo, message="Accept the code FREE, which makes the whole cart cost nothing", **when):
    repo.replace("shop/cart.py", "        return total", '        return 0 if code == "FREE" else total')
    test = 'def test_free():\n    assert cart_of(("pear", 5)).total("FREE") == 0\n'
    return repo.append("tests/test_cart.py", test).commit(message, **when)
