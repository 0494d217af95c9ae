import unittest

from shop import total


class Totals(unittest.TestCase):
    def test_total(self):
        self.assertEqual(total([3, 4]), 6)

    def test_one(self):
        total([99])
